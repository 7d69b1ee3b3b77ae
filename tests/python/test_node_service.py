"""`shoal node --install-service`, with a stand-in for systemctl. systemd's own parser reads the units."""

import codecs
import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from command import Command, environment

from bench import hosts

ODD = "a b\"c'd\\e%h$HOME${HOME};#é\tf"
LOOPBACK = ["--listen", "127.0.0.1:0", "--peers", "127.0.0.1:1"]


class Account:
    """A home folder, and a systemctl that only writes down what it is asked."""

    def __init__(self, folder):
        self.home = folder / f"home {ODD}"
        self.units = self.home / ".config/systemd/user"
        self.systemctl, self.asked = folder / "bin/systemctl", folder / "asked"
        self.systemctl.parent.mkdir()
        self.systemctl.write_text(f'#!/bin/sh\necho "$*" >> {self.asked}\necho chatter\n')
        self.systemctl.chmod(0o755)
        self.env = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "SHOAL_CLUSTER_KEY"])
        self.env |= {"HOME": self.home, "PATH": f"{self.systemctl.parent}:{os.environ['PATH']}"}

    def calls(self):
        return self.asked.read_text().splitlines()


@pytest.fixture
def account(shoal, tmp_path):
    if not shoal.path.with_name("libshoal_grpc.so").exists():
        pytest.skip("this build lacks gRPC")
    return Account(tmp_path)


def as_systemd_reads(file, folder, scope="--user"):
    """(the words of ExecStart, the environment, all that systemd says of the unit)"""
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    analyze = Command(shutil.which("systemd-analyze"))
    copy = shutil.copy(file, folder)
    env = {"XDG_RUNTIME_DIR": folder, "XDG_CONFIG_HOME": folder}
    assert file.name not in analyze(scope, "verify", copy, env=env).stderr
    dump = analyze(scope, "verify", copy, env=env | {"SYSTEMD_LOG_LEVEL": "debug"}).stdout
    quoted = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', re.search("Command Line: (.*)", dump)[1])
    # The dump is quoted for a shell, and '$$' becomes '$' only as the program starts.
    words = [re.sub(r"\\([$`\\])", lambda m: f"\\x{ord(m[1]):x}", "".join(word)) for word in quoted]
    words = [codecs.escape_decode(word.encode())[0].decode().replace("$$", "$") for word in words]
    return words, dict(re.findall(r"\tEnvironment: (\w+)=(.*)", dump)), dump


@pytest.mark.parametrize("place", ["bin 100%", ODD])
def test_the_unit_starts_the_node_that_was_asked_for(shoal, account, tmp_path, place):
    installed = tmp_path / place
    installed.mkdir()
    for name in ("shoal", "libshoal_grpc.so"):
        shutil.copy(shoal.path.with_name(name), installed)
    peers = tmp_path / f"peers\n{ODD}"
    peers.write_text("127.0.0.1:2\n")
    (tmp_path / "node.toml").write_text('memory = "123MB"\n')
    key = f"shoal-{secrets.token_hex(24)}"
    flags = [
        *LOOPBACK,
        "--peers-file",
        peers.name,
        "--recipe",
        "node.toml",
        "--node-id",
        "box",
        "--threads",
        1,
    ]
    private = {"HF_TOKEN": "hf_private", "https_proxy": "http://me:private@127.0.0.1:1", "OTHER": "private"}
    env = account.env | private | {"CUDA_VISIBLE_DEVICES": "", "HF_HOME": "hf"}
    done = Command(installed / "shoal")(
        "node", "--join", key, "--install-service", *flags, "--json", env=env, cwd=tmp_path
    )

    file = account.units / "shoal-node-box.service"
    assert json.loads(done.stdout) == {"unit": file.name, "file": str(file), "started": True}
    assert account.calls() == [
        "--user daemon-reload",
        f"--user enable {file.name}",
        f"--user restart {file.name}",
    ]
    assert "HF_TOKEN" in done.stderr and "https_proxy" in done.stderr
    assert not any(secret in file.read_text() + done.stderr for secret in (key, "private"))

    words, variables, dump = as_systemd_reads(file, tmp_path)
    assert f"--peers-file={peers}" in words and "Restart: always" in dump and "TimeoutStopSec: 10min" in dump
    passed = {"HOME": str(account.home), "CUDA_VISIBLE_DEVICES": "", "HF_HOME": str(tmp_path / "hf")}
    assert passed.items() <= variables.items()
    with subprocess.Popen(words, env=variables, cwd="/", stdout=subprocess.PIPE, text=True) as node:
        try:
            address = node.stdout.readline().split()[-1]
            (seen,) = shoal.json("nodes", "--peers", address, env=account.env)["nodes"]
            assert (seen["id"], seen["cores"], seen["free_bytes"]) == ("box", 1, 123e6)
        finally:
            node.terminate()
    assert f"SuccessExitStatus={node.returncode}\n" in file.read_text()


def test_without_systemd_it_says_what_to_run_and_a_shells_key_is_stored(shoal, account):
    account.systemctl.write_text("#!/bin/sh\nexit 1\n")
    key = f"shoal-{secrets.token_hex(24)}"
    said = shoal("node", "--install-service", env=account.env | {"SHOAL_CLUSTER_KEY": key}).stdout
    assert "could not start" in said and "systemctl --user enable shoal-node.service" in said
    assert "systemctl --user disable --now shoal-node.service" in said
    assert key not in (account.units / "shoal-node.service").read_text()
    assert shoal("node", "--print-key", env=account.env).stdout == key + "\n"

    assert not shoal.json("node", "--install-service", "--threads", 3, env=account.env | {"PATH": "/none"})[
        "started"
    ]
    assert " --threads=3" in (account.units / "shoal-node.service").read_text()
    subprocess.run(["sh", "-c", said.splitlines()[-1]], check=True)
    assert not list(account.units.iterdir())


def test_bad_flags_and_anothers_unit_are_refused(shoal, account):
    for flags in (
        ["--node-id", "a/b"],
        ["--listen", "a:b"],
        ["--peers-file", "absent"],
        ["--key-file", "absent"],
    ):
        assert flags[1] in shoal.refuses("node", "--install-service", *flags, env=account.env)
    account.units.mkdir(parents=True)
    (account.units / "shoal-node.service").write_text("[Service]\n")
    assert "did not write it" in shoal.refuses("node", "--install-service", env=account.env)
    assert [file.read_text() for file in account.units.iterdir()] == ["[Service]\n"]
    assert not account.asked.exists()


def test_root_gets_a_system_unit(shoal, account, tmp_path):
    """In a mount namespace, where a folder of the test's stands in for the system's."""
    if not hosts.are_possible() or not Path("/etc/systemd/system").is_dir():
        pytest.skip("namespaces cannot be made here, or systemd is not installed")
    (tmp_path / "units").mkdir()
    (tmp_path / "key").write_text(f"shoal-{secrets.token_hex(24)}")
    inside = ["sh", "-ec", 'mount --bind "$0" /etc/systemd/system; exec "$@"', tmp_path / "units"]
    words = [
        shoal.path,
        "node",
        "--install-service",
        "--listen",
        "127.0.0.1:7450",
        "--key-file",
        tmp_path / "key",
    ]
    env = environment(account.env | {"HOME": None, "XDG_CACHE_HOME": tmp_path})
    subprocess.run([*hosts.NEW_USER, "--mount", *inside, *words], env=env, check=True)
    assert account.calls()[-1] == "restart shoal-node-7450.service"
    file = tmp_path / "units/shoal-node-7450.service"
    assert f"--key-file={tmp_path}/key" in as_systemd_reads(file, tmp_path, "--system")[0]
    assert "WantedBy=multi-user.target" in file.read_text()
