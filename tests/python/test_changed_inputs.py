"""Weights that change, between commands or under one, are noticed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from command import write_jsonl
from runs import saved_steps, saved_tensors, steps_logged, wait_until, write_sums
from safetensors.numpy import load_file, save_file

ENDLESS = 10**6
CHANGED = "model.safetensors was changed by another program"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def base(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "base")


@pytest.fixture
def rows(tmp_path):
    return write_sums(tmp_path / "rows.jsonl", 4)


@pytest.fixture
def job(base, rows, run):
    usual = ("--data", rows, "--lora", 2, "--batch-size", 2, "--threads", 1, "--precision", "f32")
    return lambda *flags, model=base, out=run: ("train", model, *usual, "--out", out, *flags)


def edit_config(base, **values):
    file = base / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **values}))


def edit_norm_epsilon(base):
    edit_config(base, rms_norm_eps=0.01)


def train_one_row(base):
    file = base / "model.safetensors"
    times, tensors = file.stat(), load_file(file)
    tensors["model.embed_tokens.weight"][100] += 1e-3
    save_file(tensors, file, {"format": "pt"})
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize(("change", "named"), [(train_one_row, "weights"), (edit_norm_epsilon, "epsilon")])
def test_an_adapter_is_refused_over_a_base_that_changed(shoal, job, base, run, rows, tmp_path, change, named):
    shoal(*job("--steps", 1))
    copy = shutil.copytree(run / "model", tmp_path / "copy")
    assert str(tmp_path) not in (copy / "base_fingerprint.json").read_text()
    change(base)
    commands = [
        ("run", run, "Hi", "--max-tokens", 1),
        ("eval", copy, "--data", rows),
        ("eval", f"{run}@1", "--data", rows),
        ("generate", run, "--data", rows, "--max-tokens", 1, "--out", tmp_path / "answers.jsonl"),
        ("export", run, "--format", "hf", "--out", tmp_path / "merged"),
        job("--steps", 1, model=run, out=tmp_path / "further"),
        job("--steps", 2),
    ]
    for words in [("serve", run, "--port", 0), ("serve", base, "--adapter", f"a={run}", "--port", 0)]:
        assert named in shoal.refuses(*words, timeout=30)
    with shoal.start(*words, "--base", base, **PIPES) as server:
        first_line = server.stdout.readline()
        server.kill()
    assert first_line.startswith("Serving")
    for words in commands:
        said = shoal.refuses(*words)
        assert named in said and f"--base {base}" in said
        shoal(*words, "--base", base)
    shoal("eval", run, "--data", rows)
    train_one_row(base)
    shoal.refuses(*job("--steps", 3))


def test_an_export_knows_its_base_and_a_checkpoint_can_be_it(shoal, base, rows, run, tmp_path):
    full, exported = tmp_path / "full", tmp_path / "exported"
    usual = ("--data", rows, "--threads", 1, "--precision", "f32")
    shoal("train", base, *usual, "--out", full, "--steps", 1)
    shoal("train", full, *usual, "--out", run, "--steps", 1, "--lora", 2)
    shoal("train", base, *usual, "--out", full, "--steps", 2)
    shoal("export", run, "--base", f"{full}@1", "--format", "peft", "--out", exported)
    assert "warning" not in shoal("eval", exported, *usual, "--base", f"{full}@1").stderr
    assert "its weights differ" in shoal("eval", exported, *usual, "--base", full).stderr


def test_a_base_that_was_only_saved_again_is_the_same(shoal, job, base, run, rows):
    shoal(*job("--steps", 1))
    loss = shoal.json("eval", run, "--data", rows)["loss"]
    edit_config(base, transformers_version="9.9", use_cache=False)
    save_file(load_file(base / "model.safetensors"), base / "model.safetensors", {"by": "someone else"})
    assert shoal.json("eval", run, "--data", rows)["loss"] == loss


def test_a_run_of_format_1_is_checked_by_what_it_recorded(shoal, tmp_path):
    shutil.copytree(Path(__file__).with_name("stored_runs_v1"), tmp_path, dirs_exist_ok=True)
    for file in tmp_path.rglob("adapter_config.json"):
        file.write_text(file.read_text().replace("/stored", str(tmp_path)))
    words = ("eval", tmp_path / "lora", "--data", tmp_path / "rows.jsonl")
    shoal(*words)
    shutil.copy(tmp_path / "full/model/model.safetensors", tmp_path / "base")
    assert "its weights differ" in shoal.refuses(*words)


def overwrite(file):
    with file.open("r+b") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(bytes(file.stat().st_size // 4))


def cut(file):
    os.truncate(file, 100)


@pytest.mark.parametrize(("change", "mesh"), [(overwrite, "data=1"), (cut, "data=1"), (cut, "pipeline=2")])
def test_training_saves_the_last_step_that_a_change_did_not_touch(
    shoal, job, base, run, tiny_model, tmp_path, change, mesh
):
    with shoal.start(*job("--steps", ENDLESS, "--lr", 1, "--mesh", mesh), **PIPES) as process:
        try:
            wait_until(lambda: steps_logged(run) >= 2, process)
            change(base / "model.safetensors")
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    (step,) = saved_steps(run)
    assert process.returncode == 1 and CHANGED in said and f"saved at step {step}." in said
    flags = ("--steps", step, "--decay-steps", ENDLESS, "--lr", 1, "--mesh", mesh)
    shoal(*job(*flags, model=tiny_model(), out=tmp_path / "unbroken"))
    assert saved_tensors(run, step) == saved_tensors(tmp_path / "unbroken", step)


def test_weights_that_are_replaced_by_a_rename_do_not_stop_a_run(shoal, job, base, run, tmp_path):
    with shoal.start(*job("--steps", ENDLESS), **PIPES) as process:
        try:
            wait_until(lambda: steps_logged(run), process)
            write_jsonl(tmp_path / "other", []).rename(base / "model.safetensors")
            later = steps_logged(run) + 3
            wait_until(lambda: steps_logged(run) > later, process)
            assert process.poll() is None
        finally:
            process.kill()


@pytest.mark.parametrize("change", [overwrite, cut])
@pytest.mark.parametrize("command", ["eval", "run", "serve"])
def test_other_commands_stop_with_an_error(shoal, base, command, change):
    flags = {"eval": ("--data", "-"), "run": ("--max-tokens", 2), "serve": ("--port", 0)}[command]
    row = '{"text": "Hello"}\n'
    with shoal.start(command, base, *flags, "--threads", 1, **PIPES) as process:
        try:
            if command == "eval":
                process.stdin.write(
                    (row + " " * 2**16 + "\n") * 64
                )  # more than a pipe holds, so it has begun to read
            else:
                process.stdin.write(row)
                process.stdin.flush()
                process.stdout.buffer.readline()
            change(base / "model.safetensors")
            process.stdin.write(row)
            process.stdin.flush()
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1 and CHANGED in said


def test_a_nodes_cached_tensor_that_changes_stops_the_run_saved(lan, job, run):
    here, host = lan.add("here", "a")
    host.lend("--memory", "200MB")
    leader = here.lead(*job("--steps", ENDLESS), "--memory", "1MB")
    leader.wait_for(lambda: steps_logged(run) >= 2)
    cut(max((host.home / "shoal/weights").iterdir(), key=lambda file: file.stat().st_size))
    leader.says("weights on another machine was changed")
    leader.wait_for(lambda: not leader.is_running())
    assert saved_steps(run) == [steps_logged(run)]
