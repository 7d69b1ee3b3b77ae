"""Runs that the first release stored, on rows that later ones read in other ways. Never write them afresh."""

import json
import shutil
from pathlib import Path

import pytest
from command import step_metrics

STORED = Path(__file__).with_name("stored_data_runs_v1")
WRITTEN_AT = "/tmp/stored"


@pytest.fixture
def folder(tmp_path):
    """LoRA runs of six steps, with only the checkpoint of the third, beside their base and their rows."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED.with_name("stored_runs_v1") / "base", tmp_path / "base")
    for file in [*tmp_path.rglob("recipe.toml"), *tmp_path.rglob("adapter_config.json")]:
        file.write_text(file.read_text().replace(WRITTEN_AT, str(tmp_path)))
    return tmp_path


def resume(folder, name):
    return ["train", folder / "base", "--recipe", folder / name / "recipe.toml"]


def change_scan(run, **changes):
    inputs = json.loads((run / "inputs.json").read_text())
    inputs["data"].update(changes)
    (run / "inputs.json").write_text(json.dumps(inputs))


def test_text_that_was_truncated_stays_truncated(shoal, folder):
    assert shoal.json(*resume(folder, "long_text"))["resumed_step"] == 3
    assert step_metrics(folder / "long_text") == pytest.approx(step_metrics(STORED / "long_text"), abs=1e-4)
    assert step_metrics(folder / "long_text", "tokens") == step_metrics(STORED / "long_text", "tokens")
    assert shoal.json(*resume(folder, "long_text"), "--steps", 7)["resumed_step"] == 6


def test_rows_that_now_read_differently_are_explained_and_the_advice_works(shoal, folder):
    run = folder / "context"
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    said = shoal.refuses(*resume(folder, "context"))
    tokens = json.loads((run / "inputs.json").read_text())["data"]["tokens"]
    assert f"tokens (was {tokens})" in said
    assert f"shoal train {run}@3 --data" in said
    assert all(file.read_bytes() == content for file, content in before.items())
    shoal("train", f"{run}@3", "--data", folder / "context.jsonl", "--steps", 1, "--out", folder / "on")


def test_columns_may_be_added_to_read_the_rows_as_they_were(shoal, folder):
    assert shoal.json(*resume(folder, "context"), "--columns", "context=")["resumed_step"] == 3
    assert step_metrics(folder / "context") == pytest.approx(step_metrics(STORED / "context"), abs=1e-4)


def test_a_run_that_was_not_counted_is_held_to_the_rows_it_stopped_at(shoal, folder):
    counts = dict.fromkeys(["examples", "tokens", "targets", "truncated", "dropped", "longest"], 0)
    change_scan(folder / "context", counted=False, **counts)
    assert "at which it stopped now have other tokens" in shoal.refuses(*resume(folder, "context"))


def test_a_later_release_can_tell_by_the_digest(shoal, folder):
    shoal(*resume(folder, "long_text"))
    change_scan(folder / "long_text", reading=1000)
    shoal(*resume(folder, "long_text"), "--steps", 7)
    change_scan(folder / "long_text", reading=1000, digest="0123456789abcdef")
    assert "other tokens or targets" in shoal.refuses(*resume(folder, "long_text"), "--steps", 8)
