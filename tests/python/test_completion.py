"""Help, and the Tab key in real shells on a terminal."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from command import environment

# Ctrl-T prints the line as completed, and clears it.
SHELLS = {
    "bash": (
        ["--norc", "--noprofile"],
        r"""source <(shoal completion bash); """
        r"""bind -x '"\C-t": printf "<%s%s>\n" "<" "$READLINE_LINE>"; READLINE_LINE='""",
    ),
    "zsh": (
        ["-f"],
        r"""autoload -U compinit; compinit -u -D; source <(shoal completion zsh); """
        r"""show() { printf "<%s%s>\n" "<" "$BUFFER>"; BUFFER= }; zle -N show; bindkey '^T' show""",
    ),
    "fish": (
        ["--no-config"],
        r"""shoal completion fish | source; """
        r"""bind \ct 'printf "<%s%s>\n" "<" (commandline)">"; commandline ""'""",
    ),
}
COMPLETED = {
    "shoal tok": "shoal tokenize",
    "shoal plan se": "shoal plan serve",
    "shoal train m --valid-f": "shoal train m --valid-fraction",
    "shoal train m --no-shuf": "shoal train m --no-shuffle",
    "shoal train m --schedule co --schedule li": "shoal train m --schedule co --schedule linear",
    "shoal train m --schedule=li": "shoal train m --schedule=linear",
    "shoal train m --data ro": "shoal train m --data rows.jsonl",
    "shoal train m --data=ro": "shoal train m --data=rows.jsonl",
    "shoal train m --data hf://a --optimizer l": "shoal train m --data hf://a --optimizer lean",
    "shoal train m --steps ro": "shoal train m --steps ro",
    "shoal eval --system 'a b' ro": "shoal eval --system 'a b' rows.jsonl",
    "shoal score nu": "shoal score number",
    "shoal score number a ro": "shoal score number a rows.jsonl",
    "shoal completion z": "shoal completion zsh",
}


def read_until(terminal, pattern):
    seen = b""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)
    return found


@pytest.mark.parametrize("name", SHELLS)
def test_tab_in_a_shell(shoal, tmp_path, name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    flags, setup = SHELLS[name]
    (tmp_path / "rows.jsonl").touch()
    changes = {"PATH": f"{shoal.path.parent}:{os.environ['PATH']}", "HOME": tmp_path, "TERM": "dumb"}
    env = environment(changes | dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME", "INPUTRC"]))
    ours, theirs = pty.openpty()
    words = ["setsid", "--ctty", name, *flags, "-i"]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=tmp_path) as shell:
        try:
            os.write(ours, f"{setup}; printf 'set%s' up\n".encode())
            read_until(ours, b"setup")
            completed = {}
            for typed in COMPLETED:
                os.write(ours, typed.encode() + b"\t\x14")
                completed[typed] = read_until(ours, rb"<<(shoal.*)>>")[1].decode().strip()
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    assert completed == COMPLETED


def offers(shoal, *words):
    return [line.split("\t")[0] for line in shoal("__complete", *words).stdout.splitlines()[1:]]


def test_help_and_completion_have_the_same_commands_and_flags(shoal):
    commands = re.findall(r"^  (plan \w+|\w+) ", shoal("--help").stdout, re.MULTILINE)
    assert offers(shoal, "") == list(dict.fromkeys(command.split()[0] for command in commands))
    for command in commands:
        text = shoal(*command.split(), "--help").stdout
        headings = re.findall(r"^  (-\S+)", text, re.MULTILINE)
        flags = [name for heading in headings for name in heading.split(",") if name != "-h"]
        assert sorted(flags) == sorted(offers(shoal, *command.split(), "--"))
        example = re.search(r"^Example: .*shoal (.*)", text, re.MULTILINE)[1]
        assert set(re.findall(r"--[\w-]+", example)) <= set(
            re.findall(r"^  (--[\w-]+)", text.split("OTHER")[0], re.M)
        )


def test_everyday_flags_come_first(shoal):
    everyday, others = shoal("train", "--help").stdout.split("\nOTHER FLAGS\n")
    assert re.search(r"\nModel\n  MODEL .*\n  --lora RANK .*\nData\n  --data PATH", everyday, re.DOTALL)
    assert "--adam-eps" in others
    assert len(everyday.splitlines()) < len(others.splitlines()) / 3


def test_odd_requests(shoal):
    assert offers(shoal, "train", "--recompute", "") == ["off", "light", "full"]
    assert offers(shoal, "train", "--offload", "") == ["all", "off"]
    assert offers(shoal, "help", "pl") == ["plan"]
    for words in (["nothing", ""], ["run", "m", "--", "--s"], ["train", "--nothing="], ["help", "run", ""]):
        assert offers(shoal, *words) == []
    assert "bash, zsh or fish, not 'csh'" in shoal.refuses("completion", "csh")
