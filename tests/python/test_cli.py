"""What all commands share: exit statuses, messages, the two streams, terminals and signals."""

import contextlib
import json
import os
import pty
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from command import step_metrics, write_jsonl

COMMANDS = ["train", "eval", "run", "generate", "score", "data", "tokenize", "report"]
ESCAPE = "\x1b"


@pytest.fixture
def rows(tmp_path):
    pairs = [{"prompt": f"{n} + 1 = ", "completion": str(n + 1)} for n in range(16)]
    return write_jsonl(tmp_path / "rows.jsonl", pairs)


def on_terminal(shoal, *args, **env):
    """What the command writes to a terminal that is both its standard output and its standard error."""
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": None, **env}
    with shoal.start(*args, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        written = b""
        with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
            while block := os.read(ours, 4096):
                written += block
    os.close(ours)
    return written.decode().replace("\r\n", "\n")


def test_version_and_help(shoal):
    assert re.fullmatch(r"shoal \d+\.\d+\.\d+\n", shoal("--version").stdout)
    overview = shoal("--help").stdout
    assert shoal.refuses() == overview
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert f"Usage: shoal {command} " in shoal(command, "--help").stdout
    assert shoal("help", "data").stdout == shoal("data", "-h").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dta", "did you mean 'data'?"),
        ("--json data", "the command comes first"),
        ("data m --seqlen 4", "did you mean '--seq-len'?"),
        ("data m --max-seq-length=4", "did you mean '--seq-len'?"),
        ("data m --pack maskd", "did you mean 'masked'?"),
        ("data m --set sed=1", "did you mean 'seed'?"),
        ("data m --seq-len -3", "--seq-len must be at least 2, not -3"),
        ("data m --seq-len 4k", "whole number"),
        ("data m --no-shuffle=perhaps", "true or false"),
        ("data m --data", "--data needs one value"),
        ("data m --data a b", "unexpected argument 'b'"),
        ("data m --device npu", "npu"),
        ("data m --recipe absent.toml", "absent.toml"),
        ("tokenize m --lr 1", "no flag --lr"),
        ("tokenize", "model"),
        ("tokenize ./absent", "absent"),
        ("train m --data d", "--out"),
        ("train m --learning-rate 1", "did you mean '--lr'?"),
        ("run m two words", "put the prompt in quotes"),
        ("run m -- hi --json", "unexpected argument '--json'"),
        ("report", "no run given"),
    ],
)
def test_a_usage_error_is_short_and_goes_to_standard_error(shoal, words, message):
    done = shoal(*words.split(), status=2, env={"HF_HUB_OFFLINE": 1})
    assert message in done.stderr
    assert done.stderr.count("\n") <= 2
    assert not done.stdout


def test_tokenize_reads_its_input_verbatim(shoal, tiny_model):
    text = b"\xef\xbb\xbf a\r\n\0\n"
    ids = shoal.json("tokenize", tiny_model(), input=text)["ids"]
    assert len(ids) == len(text)
    assert shoal("tokenize", tiny_model(), input=text).stdout.split() == [str(token) for token in ids]
    assert shoal.json("tokenize", tiny_model()) == {"ids": []}


def test_data_marks_the_targets(shoal, tiny_model, rows):
    shown = shoal("data", tiny_model(), "--data", rows).stdout
    assert "0 + 1 = " in shown
    assert "⟦1<|" in shown
    assert ESCAPE not in shown
    result = shoal.json("data", tiny_model(), "--data", "-", "--show", 2, input=rows.read_text())
    assert (result["examples"], result["truncated"], result["dropped"], len(result["rows"])) == (16, 0, 0, 2)


def test_colour_is_for_terminals_that_want_it(shoal, tiny_model, rows):
    words = ("data", tiny_model(), "--data", rows)
    coloured = re.compile(r"\x1b\[\d+m")
    assert coloured.search(on_terminal(shoal, *words))
    assert not coloured.search(on_terminal(shoal, *words, NO_COLOR=1))
    assert ESCAPE not in on_terminal(shoal, *words, TERM="dumb")


def test_control_characters_are_spelt_out(shoal, tiny_model, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"text": "a\x1b]0;title\x07\x9b2Jb"}])
    shown = on_terminal(shoal, "data", tiny_model(), "--data", data, NO_COLOR=1)
    assert r"\x1b]0;title\x07\u009b2Jb" in shown
    assert ESCAPE not in shoal.refuses("\x1b[2J")


def test_a_reader_that_leaves_is_no_error(shoal):
    reader, writer = os.pipe()
    os.close(reader)
    with shoal.start("--help", stdout=writer, stderr=subprocess.PIPE) as process:
        assert process.stderr.read() == b""
    os.close(writer)
    assert process.returncode == 0


def test_a_full_disk_is_not_the_users_fault(shoal):
    with (
        Path("/dev/full").open("w") as full,
        shoal.start("--help", stdout=full, stderr=subprocess.PIPE) as process,
    ):
        assert b"No space left" in process.stderr.read()
    assert process.returncode == 1


def test_a_signal_ends_a_waiting_command(shoal, tiny_model):
    with shoal.start("tokenize", tiny_model(), stdin=subprocess.PIPE) as process:
        process.stdin.write(b"a" * 200_000)  # more than a pipe holds, so it has begun to read
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130


def test_train_ends_with_a_curve_and_commands_that_work(shoal, tiny_model, rows, tmp_path):
    words = ("train", tiny_model(), "--data", rows, "--valid-fraction", 0.25, "--iters", 4, "--out", "my run")
    done = shoal(*words, cwd=tmp_path)
    assert "train: 4/4  loss " in done.stderr
    assert not {ESCAPE, "\r"} & set(done.stdout + done.stderr)
    assert "┤" in done.stdout
    suggested = [
        shlex.split(line, comments=True)[1:]
        for line in done.stdout.splitlines()
        if line.startswith("  shoal ")
    ]
    assert [command[0] for command in suggested] == ["run", "run", "eval", "report"]
    for command in suggested:
        assert shoal(*command, input="Hi", cwd=tmp_path).stdout

    again = shoal.json(*words, cwd=tmp_path)
    assert (again["finished"], again["resumed_step"], again["step"]) == (True, 4, 4)
    assert again["loss"] == step_metrics(tmp_path / "my run")[-1]
    assert "lr (--lr) was 0.0002 and is now 0.5" in shoal.refuses(*words, "--lr", 0.5, cwd=tmp_path)


def test_a_saved_recipe_repeats_its_run_from_anywhere(shoal, tiny_model, rows, tmp_path):
    shoal("train", tiny_model(), "--data", rows.name, "--set", "steps=3", "--out", "a", cwd=tmp_path)
    shoal("train", "--recipe", tmp_path / "a/recipe.toml", "--out", tmp_path / "b")
    first, second = ((tmp_path / run / "model/model.safetensors").read_bytes() for run in "ab")
    assert first == second


def test_a_terminal_gets_a_bar(shoal, tiny_model, rows, tmp_path):
    words = ["train", tiny_model(), "--data", rows, "--steps", 2, "--out", tmp_path / "run"]
    shown = on_terminal(shoal, *words, NO_COLOR=1)
    assert re.search(r"\r\x1b\[Ktrain █+ 2/2  loss .* tok/s", shown)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_the_run(shoal, tiny_model, rows, tmp_path, sent, status):
    words = ("train", tiny_model(), "--data", rows, "--steps", 10**6, "--out", tmp_path / "run", "--json")
    with shoal.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert any(line.startswith(b"train: ") for line in process.stderr)
        process.send_signal(sent)
        result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["finished"]) == (status, False)
    assert (tmp_path / f"run/checkpoints/step_{result['step']:08}").is_dir()


def test_a_piped_chat_keeps_its_history(shoal, tiny_model):
    words = ("run", tiny_model(), "--max-tokens", 4, "--temperature", 0)
    alone = shoal.json(*words, "Two")
    first, second = shoal.json(*words, input="One\r\n\nTwo")["turns"]
    assert first["token_ids"] == shoal.json(*words, "-", input="One")["token_ids"]
    assert second["prompt_tokens"] >= first["prompt_tokens"] + alone["prompt_tokens"]
    assert shoal(*words, "Two").stdout == alone["text"] + "\n"
    assert shoal.json(*words, "--raw", input="a\nb")["prompt_tokens"] == 3
    assert json.loads(shoal(*words, "--raw", "--json", "--", "--b").stdout)["prompt_tokens"] == 3
    assert "no prompt" in shoal.refuses(*words)
