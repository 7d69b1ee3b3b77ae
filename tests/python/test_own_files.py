"""shoal replaces or deletes only what it wrote."""

import json
import shutil

import pytest
from runs import checkpoint, contents, saved_steps, write_sums


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def job(tiny_model, tmp_path, run):
    data = write_sums(tmp_path / "rows.jsonl")
    return lambda *flags: ("train", tiny_model(), "--data", data, "--threads", 1, "--out", run, *flags)


def test_a_report_replaces_only_a_report(shoal, job, run, tmp_path):
    shoal(*job("--steps", 1))
    page, link = tmp_path / "page.html", tmp_path / "link.html"
    page.write_text("<!doctype html>\n<title>Mine</title>")
    link.symlink_to(page)
    (tmp_path / "page.html.partial").write_text("mine")
    before = contents(tmp_path)
    for out in (tmp_path / "rows.jsonl", page, link, run / "metrics.jsonl"):
        assert "is not a report" in shoal.refuses("report", run, "--out", out)
    assert contents(tmp_path) == before

    page.unlink()
    shoal("report", run, "--out", page)
    shoal("report", run, run, "--out", link)
    assert link.is_symlink() and "2 training runs" in page.read_text()
    assert (tmp_path / "page.html.partial").read_text() == "mine"


@pytest.mark.parametrize("has_record", [True, False])
def test_more_steps_do_not_delete_what_a_user_put_in_the_model(shoal, job, run, has_record):
    shoal(*job("--steps", 1))
    if not has_record:
        (run / "written.json").unlink()
        shutil.copy(run / "model/config.json", run / "model_files")
    (run / "model/.git").mkdir()
    mine = [run / "model" / name for name in (".git/HEAD", "README.md", "generation_config.json")]
    for file in mine:
        file.write_text("{}")
    before = contents(run)
    assert "model/.git, model/README.md, model/generation_config.json" in shoal.refuses(*job("--steps", 2))
    assert contents(run) == before
    assert shoal.json(*job("--steps", 1))["finished"]

    for file in mine:
        file.unlink()
    (run / "model/.git").rmdir()
    assert shoal.json(*job("--steps", 2))["step"] == 2


def test_more_steps_do_not_delete_weights_that_a_user_edited(shoal, job, run):
    shoal(*job("--steps", 1))
    file = run / "model/model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert "model/model.safetensors" in shoal.refuses(*job("--steps", 2))


def test_a_model_folder_without_weights_is_not_a_finished_run(shoal, job, run):
    shoal(*job("--steps", 1))
    shutil.rmtree(run / "model")
    (run / "model").mkdir()
    (run / "model/README.md").write_text("mine")
    assert "model/README.md" in shoal.refuses(*job("--steps", 1))


def test_a_users_files_among_checkpoints_and_events_stay(shoal, job, run):
    shoal(*job("--steps", 2, "--save-every", 1))
    (run / "checkpoints/.notes.old").mkdir()
    mine = [checkpoint(run, 1) / "notes.txt", run / "checkpoints/.notes.old/a", run / "tensorboard/my.shoal"]
    for file in [*mine, checkpoint(run, 2) / "notes.txt"]:
        file.write_text("mine")
    (checkpoint(run, 2) / "state.json").write_text("damaged")
    said = shoal(*job("--steps", 5, "--save-every", 1, "--keep-last", 1)).stderr
    assert saved_steps(run) == [1, 5]
    for file in [*mine, run / "checkpoints/replaced_step_00000002/notes.txt"]:
        assert file.read_text() == "mine"
    assert said.count("step_00000001/notes.txt") == 1


def test_held_out_rows_that_were_edited_in_a_run_without_a_record_are_kept(shoal, job, run):
    shoal(*job("--steps", 1, "--valid-fraction", 0.2))
    shutil.rmtree(run / "model")
    (run / "written.json").unlink()
    inputs = json.loads((run / "inputs.json").read_text())
    del inputs["data"]["reading"]
    (run / "inputs.json").write_text(json.dumps(inputs))
    edited = write_sums(run / "valid.jsonl", 3).read_text()
    assert "had other rows" in shoal(*job("--steps", 2, "--valid-fraction", 0.2)).stderr
    assert [file.read_text() for file in run.glob("valid.*.jsonl")] == [edited]


def test_held_out_rows_that_were_edited_are_not_written_over(shoal, job, run):
    shoal(*job("--steps", 1, "--valid-fraction", 0.2))
    edited = write_sums(run / "valid.jsonl", 3).read_text()
    assert "valid.jsonl" in shoal.refuses(*job("--steps", 2, "--valid-fraction", 0.2))
    assert (run / "valid.jsonl").read_text() == edited
    (run / "valid.jsonl").unlink()
    assert shoal.json(*job("--steps", 2, "--valid-fraction", 0.2))["step"] == 2


@pytest.mark.parametrize(
    "names",
    [
        ["recipe.toml", "checkpoints/a"],
        ["run.lock"],
        ["+", "recipe.toml"],
        ["+", "metrics.jsonl"],
        ["+", "valid.jsonl"],
        ["+", "model_files/a"],
    ],
)
def test_a_folder_that_only_looks_like_a_run_is_refused(shoal, job, run, names):
    """A "+" stands for a start that failed there."""
    run.mkdir()
    files = [run / name for name in names if name != "+"]
    if "+" in names:
        shoal.refuses(*job("--valid-fraction", 0.0001))
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    shoal.refuses(*job("--steps", 1, "--valid-fraction", 0.2))
    assert [file.read_text() for file in files] == ["mine"] * len(files)
