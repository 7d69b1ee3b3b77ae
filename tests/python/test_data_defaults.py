"""Under default settings all the data trains, in a good order and in bounded memory."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from command import step_metrics, write_jsonl

# A tiny Llama whose tokens are bytes.
BASE = Path(__file__).with_name("stored_runs_v1") / "base"
CONTEXT = 16_384
# The tokens that the template adds to a question and an answer.
CHAT_TOKENS = 21


@pytest.fixture
def model(tmp_path):
    folder = shutil.copytree(BASE, tmp_path / "base")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "max_position_embeddings": CONTEXT}))
    return folder


@pytest.fixture
def job(model, tmp_path):
    def words(rows, *flags, out="run"):
        data = rows if isinstance(rows, Path) else write_jsonl(tmp_path / f"{out}.jsonl", rows)
        return ["train", model, "--data", data, "--out", tmp_path / out, "--threads", 1, *flags]

    return words


def chat(prompt, answer):
    return {"prompt": "q" * prompt, "completion": "a" * answer}


def recipe_of(run):
    return tomllib.loads((run / "recipe.toml").read_text())


def scan_of(run):
    return json.loads((run / "inputs.json").read_text())["data"]


def test_sorted_rows_are_shuffled_whole_in_every_format(shoal, job, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    # A step's tokens tell how many of its rows are from the second half.
    texts = ["a"] * 10_000 + ["bb"] * 10_000
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    (tmp_path / "rows.jsonl").write_text(lines)
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    (tmp_path / "rows.csv").write_text("text\n" + "\n".join(texts))
    pq.write_table(pa.table({"text": texts}), tmp_path / "rows.parquet")

    def second_half(name, *flags):
        out = f"{name}{len(flags)}.run"
        shoal(*job(tmp_path / name, "--steps", 3, "--batch-size", 200, *flags, out=out))
        return [tokens - 400 for tokens in step_metrics(tmp_path / out, "tokens")]

    whole = second_half("rows.jsonl")
    assert whole == pytest.approx([100] * 3, abs=25)
    for name in ("rows.jsonl.gz", "rows.csv", "rows.parquet"):
        assert second_half(name) == whole, name
    assert second_half("rows.jsonl", "--shuffle-buffer", 10_000) == [0] * 3


def test_long_text_goes_on_in_windows(shoal, model, tmp_path):
    data = write_jsonl(tmp_path / "text.jsonl", [{"text": "t" * 12_000}] * 10)
    counts = shoal.json("data", model, "--data", data, "--show", 1)
    assert (counts["examples"], counts["targets"], counts["truncated"]) == (60, 120_000, 0)
    assert len(counts["rows"][0]["input_ids"]) == 2048 + 1


def test_the_default_length_is_the_longest_rows(shoal, model, job, tmp_path):
    words = job([chat(5, 5), chat(100, 2900)])
    shoal(*words, "--epochs", 1)
    assert recipe_of(tmp_path / "run")["seq_len"] == 3000 + CHAT_TOKENS
    assert step_metrics(tmp_path / "run", "tokens") == [3010 + 2 * CHAT_TOKENS]
    data = ("--data", tmp_path / "run.jsonl")
    assert shoal.json("data", model, *data)["truncated"] == 0
    assert shoal.json("eval", model, *data)["targets"] == 2905 + 2


def test_a_longer_validation_row_is_not_truncated(shoal, job, tmp_path):
    valid = write_jsonl(tmp_path / "valid.jsonl", [chat(5, 95)])
    assert "truncated" not in shoal(*job([chat(5, 5)], "--valid-data", valid)).stderr
    assert recipe_of(tmp_path / "run")["seq_len"] == 100 + CHAT_TOKENS
    for name, rows in {"first": [chat(5, 95), chat(5, 5)], "last": [chat(5, 5), chat(5, 95)]}.items():
        assert "truncated" not in shoal(*job(rows, "--valid-fraction", 0.5, out=name)).stderr
        assert recipe_of(tmp_path / name)["seq_len"] == 100 + CHAT_TOKENS


def test_text_beside_longer_chats_keeps_its_window_through_a_resume(shoal, job, tmp_path):
    words = job([chat(2100, 79), {"text": "t" * 2148}], "--batch-size", 1, "--schedule", "constant")
    shoal(*words, "--steps", 1)
    shoal(*words, "--steps", 3)
    assert sorted(step_metrics(tmp_path / "run", "tokens")) == [100, 2048, 2200]


def test_a_row_that_memory_cannot_take_is_refused_and_the_plan_agrees(shoal, model, job, tmp_path):
    wide = ("--from-scratch", "--set", "config.intermediate_size=4096", "--memory", "150MB")
    said = shoal.refuses(*job([chat(5, 5), chat(5, 16_000)], *wide))
    assert re.search(r"would fit with .*--seq-len \d+", said)
    plan = shoal.json("plan", "train", model, "--data", tmp_path / "run.jsonl", *wide, status=None)
    assert not plan["fits"]


def test_a_validation_row_that_memory_cannot_take_is_refused(shoal, job, tmp_path):
    wide = ("--from-scratch", "--set", "config.intermediate_size=4096", "--memory", "150MB")
    valid = write_jsonl(tmp_path / "valid.jsonl", [chat(5, 16_000)])
    assert "--seq-len" in shoal.refuses(*job([chat(5, 5)], *wide, "--valid-data", valid))


def test_a_run_that_would_drop_most_rows_is_refused_with_the_length_that_would_do(shoal, job, tmp_path):
    rows = [chat(5, 5)] * 4 + [chat(60, 5)] * 196
    said = shoal.refuses(*job(rows, "--seq-len", 40))
    assert "196 of 200 rows" in said
    assert f"--seq-len {65 + CHAT_TOKENS} " in said
    piped = job(Path("-"), "--seq-len", 40, "--steps", 1)
    assert "196 of 200 rows" in shoal.refuses(*piped, input=(tmp_path / "run.jsonl").read_text())
    shoal(*job(rows, "--seq-len", 65 + CHAT_TOKENS, "--steps", 1))
    assert [scan_of(tmp_path / "run")[key] for key in ("examples", "truncated")] == [200, 0]


def test_data_replaced_in_mid_run_stops_it_saved(shoal, job, tmp_path):
    rows, run = [chat(size, 5) for size in range(1, 9)], tmp_path / "run"
    words = job(rows, "--steps", 10**6)
    with shoal.start(*words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not ((run / "metrics.jsonl").exists() and step_metrics(run)):
            time.sleep(0.05)
        write_jsonl(tmp_path / "other.jsonl", rows[::-1]).replace(tmp_path / "run.jsonl")
        try:
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 2
    assert "run.jsonl has changed" in said
    assert (run / "checkpoints" / f"step_{len(step_metrics(run)):08}").is_dir()


@pytest.mark.parametrize("column", ["text", "completion"])
def test_a_row_of_ten_megabytes_stays_within_the_budget(shoal, job, column):
    row = {column: "some words " * 910_000} | ({} if column == "text" else {"prompt": "q"})
    words = job([row], "--memory", "100MB", "--seq-len", 256, "--steps", 2)
    # A child's peak starts from its parent's, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    kilobytes = subprocess.check_output([sys.executable, "-c", measure, *shoal.argv(words)])
    assert int(kilobytes) * 1024 < 100e6


def test_a_template_that_loops_fails_at_the_first_row(shoal, job, tmp_path):
    template = tmp_path / "loops.jinja"
    template.write_text(
        "{% if 'qqq' in messages[0].content %}{% for a in range(300) %}{% for b in range(1000) %}{% endfor %}"
        "{% endfor %}{{ raise_exception('gave up') }}{% endif %}" + (BASE / "chat_template.jinja").read_text()
    )

    def seconds(count):
        before = os.times().children_user
        said = shoal.refuses(*job([chat(5, 5)] * count, "--chat-template", template))
        assert "run.jsonl:1:" in said
        return os.times().children_user - before

    assert seconds(30) < 3 * seconds(1) + 0.1
