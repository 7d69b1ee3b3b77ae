"""`shoal node --join`, keys that differ between shells, and the cache of weights."""

import os
import pty
import re
import shutil
import stat
from pathlib import Path

import pytest
from command import Command
from runs import steps_logged, write_sums

STORED = {"SHOAL_CLUSTER_KEY": None}
LOOPBACK = ["--listen", "127.0.0.1:0", "--peers", "127.0.0.1:1"]


def key_file(host):
    return host.home / "shoal" / "cluster.key"


def own_env(host):
    return {**STORED, "XDG_CONFIG_HOME": host.home, "XDG_CACHE_HOME": host.home}


def listed(host, env=STORED):
    return [node["id"] for node in host.start("nodes", env=env).finish()["nodes"]]


def refused(host, env):
    command = host.start("nodes", env=env)
    command.finish(status=2)
    return command.log()


@pytest.mark.parametrize("spelling", ["--join KEY", "--join=KEY", "--set join=KEY"])
def test_one_command_pairs_a_machine_and_the_key_shows_nowhere_else(lan, spelling):
    here, there = lan.add("here", "there")
    printer = here.start("node", "--print-key", env=STORED)
    key = printer.finish()["key"]
    assert "shoal node --join KEY" in printer.log() and key not in printer.log()

    node = there.lend(*spelling.replace("KEY", key).split(), env=STORED)
    assert key_file(there).read_text() == key + "\n" and stat.S_IMODE(key_file(there).stat().st_mode) == 0o600
    assert listed(here) == listed(there) == ["there"]
    digits = key.removeprefix("shoal-").encode()
    process = [Path(f"/proc/{node.child.pid}", name) for name in ("cmdline", "environ")]
    files = [file for file in there.home.rglob("*") if file.is_file()]
    assert [file for file in (*process, *files) if digits in file.read_bytes()] == [key_file(there)]


def test_a_terminal_is_shown_the_whole_command(shoal, tmp_path):
    ours, theirs = pty.openpty()
    env = {"XDG_CONFIG_HOME": tmp_path, "SHOAL_CLUSTER_KEY": "it's 7Qx9 Zr4K pW2m Y8vB n3Lc"}
    with (tmp_path / "out").open("w") as output:
        assert shoal.start("node", "--print-key", env=env, stdout=output, stderr=theirs).wait() == 0
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert rb"shoal node --join 'it'\''s 7Qx9" in terminal.read(4096)
    assert (tmp_path / "out").read_text() == env["SHOAL_CLUSTER_KEY"] + "\n"


def test_a_damaged_key_is_refused_unquoted_and_changes_nothing(shoal, tmp_path):
    env = {**STORED, "XDG_CONFIG_HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}
    key = shoal("node", "--print-key", env=env).stdout.strip()
    assert re.fullmatch("shoal-[0-9a-f]{48}", key)
    slip = key[:20] + ("1" if key[20] == "0" else "0") + key[21:]
    for damaged in (key[:-1], key[2:], key.upper(), slip, f"'{key}'"):
        complaint = shoal.refuses("node", "--join", damaged, *LOOPBACK, env=env)
        assert "mistyped" in complaint and key[25:45] not in complaint.lower()
    for nothing in ("", "-"):
        assert "empty" in shoal.refuses("node", "--join", nothing, *LOOPBACK, env=env)
    for rival in (["--key-file", "k"], ["--print-key"], ["--clear-cache"]):
        assert "cannot be used" in shoal.refuses("node", "--join", "other", *rival, *LOOPBACK, env=env)
    assert [file.read_text() for file in (tmp_path / "shoal").iterdir()] == [key + "\n"]


def test_a_node_that_started_before_the_key_was_copied_takes_it_up(shoal, lan):
    here, there = lan.add("here", "there")
    node = there.lend(env=STORED)
    first = key_file(there).read_text()
    assert "another cluster key" in refused(here, {})

    for changes, key in enumerate([lan.key, first, lan.key], start=1):
        words = [*there.enter[1:], shoal.path, "node", "--join", "-"]
        joined = Command(shutil.which(there.enter[0])).json(*words, input=key, env=own_env(there))
        assert joined == {"address": "0.0.0.0:7447", "already_running": True}
        node.says("now has the new one", changes)
    assert listed(here, {}) == listed(there) == ["there"]
    kept = sorted(key_file(there).parent.glob("cluster.key.*"))
    assert [file.read_text() for file in kept] == [first, lan.key + "\n"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in kept} == {0o600}
    node.child.terminate()
    node.finish(status=143)


def test_a_node_at_work_hands_over_before_it_takes_up_a_new_key(lan, tiny_model, tmp_path):
    here, there = lan.add("here", "there")
    node = there.lend("--join", lan.key)
    run = tmp_path / "run"
    job = ["--data", write_sums(tmp_path / "rows.jsonl"), "--steps", 10**6, "--out", run]
    leader = here.lead("train", tiny_model(), *job, "--mesh", "pipeline=2")
    leader.wait_for(lambda: steps_logged(run) > 0)
    there.start("node", "--join", "shoal-" + "7f3a9c51" * 6).finish()
    node.says("now has the new one")
    before = steps_logged(run)
    leader.wait_for(lambda: steps_logged(run) > before + 20)
    assert "Handing over to here" in node.log()


def test_a_shell_without_the_nodes_variable_is_told_so_and_what_to_run(lan):
    (here,) = lan.add("here")
    node = here.lend()
    complaint = refused(here, STORED)
    assert "started in a shell that has SHOAL_CLUSTER_KEY, and this shell has not" in complaint
    assert 'echo "$SHOAL_CLUSTER_KEY" | shoal node --join -' in complaint and lan.key not in complaint

    other = here.start("node", "--join", key_file(here).read_text())
    other.finish(status=2)
    assert "keeps the key that it has from SHOAL_CLUSTER_KEY" in other.log()
    assert "unset SHOAL_CLUSTER_KEY" in other.log()
    assert here.start("node", "--join", lan.key).finish()["already_running"]
    assert listed(here) == ["here"]

    node.kill()
    alone = here.start("nodes", env={"SHOAL_CLUSTER_KEY": "another"})
    assert alone.finish()["nodes"] == [] and "own node" not in alone.log()


def test_a_shell_with_a_variable_that_the_node_lacks_is_told_so_too(lan):
    (here,) = lan.add("here")
    here.lend(env=STORED)
    complaint = refused(here, {})
    assert "this shell has SHOAL_CLUSTER_KEY, and the node was started without it" in complaint
    assert "unset SHOAL_CLUSTER_KEY" in complaint


def test_a_recipe_that_holds_the_key_does_not_pass_it_to_a_run(shoal, tiny_model, tmp_path):
    (tmp_path / "r.toml").write_text('join = "Zr4KpW2mY8vB"\n')
    rows = write_sums(tmp_path / "rows.jsonl")
    job = ["--recipe", tmp_path / "r.toml", "--data", rows, "--steps", 1, "--out", tmp_path / "run"]
    said = shoal("train", tiny_model(), *job, "--threads", 1).stderr
    assert "join has no effect" in said and "Zr4K" not in said + (tmp_path / "run/recipe.toml").read_text()


def test_the_cache_is_listed_and_cleared_under_a_job_that_goes_on(shoal, lan, tiny_model, tmp_path):
    here, there = lan.add("here", "there")
    folder = there.home / "shoal" / "weights"
    assert shoal.json("node", "--list-cache", env=own_env(there)) == {
        "folder": str(folder),
        "bytes": 0,
        "limit_bytes": 50e9,
        "files": 0,
        "oldest_seconds": None,
        "newest_seconds": None,
    }
    node = there.lend("--cache-size", "3GB")
    run = tmp_path / "run"
    job = ["--data", write_sums(tmp_path / "rows.jsonl"), "--lora", 2, "--steps", 10**6, "--out", run]
    leader = here.lead("train", tiny_model(), *job, "--mesh", "pipeline=2")
    leader.wait_for(lambda: steps_logged(run) > 0)

    blobs = sorted(folder.iterdir())
    size = sum(blob.stat().st_size for blob in blobs)
    os.utime(blobs[0], ns=(blobs[0].stat().st_atime_ns - 86400 * 10**9, blobs[0].stat().st_mtime_ns))
    others = [folder / name for name in ("notes.txt", "a" * 64, "b" * 64, "c" * 16 + ".part")]
    others[0].write_text("mine")
    others[1].mkdir()
    others[2].symlink_to(others[0])
    others[3].write_text("on its way")
    cache = shoal.json("node", "--list-cache", env=own_env(there))
    assert (cache["files"], cache["bytes"], cache["limit_bytes"]) == (len(blobs), size, 3e9)
    assert cache["newest_seconds"] < 86400 <= cache["oldest_seconds"]
    assert "the oldest 1d 00h ago" in shoal("node", "--list-cache", env=own_env(there)).stdout

    cleared = shoal.json("node", "--clear-cache", env=own_env(there))
    assert (cleared["removed_files"], cleared["removed_bytes"], cleared["files"]) == (len(blobs), size, 0)
    assert set(folder.iterdir()) == set(others)
    before = steps_logged(run)
    leader.wait_for(lambda: steps_logged(run) > before + 20)
    assert "broke off" not in node.log()
