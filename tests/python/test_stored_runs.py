"""Run folders that the first release wrote. Every later one must open them; never write them afresh."""

import shutil
from pathlib import Path

import pytest
from command import step_metrics
from safetensors.numpy import load_file

STORED = Path(__file__).with_name("stored_runs_v1")
WRITTEN_AT = "/stored"

pytestmark = pytest.mark.parametrize("name", ["full", "lora"])


@pytest.fixture
def run(name, tmp_path):
    """A finished run of six steps with its checkpoint of the third, beside its base and its rows."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for file in [*tmp_path.rglob("recipe.toml"), *tmp_path.rglob("adapter_config.json")]:
        file.write_text(file.read_text().replace(WRITTEN_AT, str(tmp_path)))
    return tmp_path / name


def assert_as_stored(run, name):
    assert step_metrics(run) == pytest.approx(step_metrics(STORED / name), abs=1e-4)
    (file,) = (STORED / name / "model").glob("*.safetensors")
    found, stored = load_file(run / "model" / file.name), load_file(file)
    assert found.keys() == stored.keys()
    for key, tensor in stored.items():
        assert found[key] == pytest.approx(tensor, abs=1e-4), key


def test_it_resumes_to_the_stored_result(shoal, run, name):
    shutil.rmtree(run / "model")
    assert shoal.json("train", "--recipe", run / "recipe.toml")["resumed_step"] == 3
    assert_as_stored(run, name)


def test_its_recipe_repeats_it(shoal, run, name, tmp_path):
    shoal("train", "--recipe", run / "recipe.toml", "--out", tmp_path / "again")
    assert_as_stored(tmp_path / "again", name)


def test_its_model_and_its_checkpoint_load(shoal, run, tmp_path):
    def loss_of(model):
        return shoal.json("eval", model, "--data", tmp_path / "rows.jsonl", "--precision", "f32")["loss"]

    assert loss_of(run) < loss_of(f"{run}@3") < loss_of(tmp_path / "base")
