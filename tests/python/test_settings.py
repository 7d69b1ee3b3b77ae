"""A setting is honoured or refused. tests/recipe/setting_needs_test.cpp goes through what each one needs."""

import json
import logging

import pytest
from command import step_metrics, write_jsonl

import shoal as api


@pytest.fixture
def data(tmp_path):
    return write_jsonl(tmp_path / "rows.jsonl", [{"text": f"row number {n}"} for n in range(8)])


@pytest.fixture
def train(tiny_model, data, tmp_path):
    return ["train", tiny_model(), "--data", data, "--out", tmp_path / "run", "--steps", 2, "--threads", 1]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--peers", "127.0.0.1:1"], "--peers"),
        (["--micro-batch", 9], "--micro-batch"),
        (["--set", "temperature=0.5"], "--temperature"),
        (["--set", "config.num_layers=6"], "config.num_layers"),
        (["--config", '{"num_layers": 6}'], "config.num_layers"),
        (["--lora", 2, "--exact-gradients"], "--exact-gradients"),
        (["--sync-every", 2, "--mesh", "data=-1"], "--sync-every"),
        (["--eval-every", 1], "--eval-every"),
        (["--z-loss", 0.1], "--z-loss"),
    ],
)
def test_a_flag_without_effect_is_refused_before_anything_is_written(shoal, train, tmp_path, flags, named):
    complaint = shoal.refuses(*train, *flags)
    assert named in complaint and ("has no effect" in complaint or "without replicas" in complaint)
    assert not (tmp_path / "run").exists()


def test_a_recipes_unused_keys_are_named_once(shoal, train, tmp_path):
    recipe = tmp_path / "r.toml"
    recipe.write_text("exact_gradients = true\nz_loss = 0.1\nretries = 6\n[config]\nnum_layers = 6\n")
    said = shoal(*train, "--recipe", recipe).stderr
    assert [said.count(key) for key in ("exact_gradients", "z_loss", "num_layers", "retries")] == [1, 1, 1, 0]


def test_a_stored_recipe_repeats_and_resumes_quietly(shoal, train, tmp_path):
    command = [*train, "--schedule", "constant", "--lora", 2, "--batch-size", 2]
    stored = ["train", "--recipe", tmp_path / "run/recipe.toml"]
    for words in command, [*stored, "--out", tmp_path / "again"], [*command, "--steps", 3], stored:
        assert "no effect" not in shoal(*words).stderr
    assert step_metrics(tmp_path / "again") == step_metrics(tmp_path / "run")[:2]


def test_evals_batch_size_is_what_it_holds_at_once(shoal, tiny_model, data):
    def profile(*flags):
        return shoal.json("eval", tiny_model(), "--data", data, "--threads", 1, "--profile", *flags)[
            "profile"
        ]

    assert "median" in profile("--batch-size", 1)["steps"] and "median" not in profile()["steps"]


def test_a_keyword_is_refused_and_a_recipes_key_is_named(tiny_model, data, tmp_path, caplog):
    job = {"data": data, "out": tmp_path / "run", "steps": 1, "threads": 1}
    for key, value in [("peers", "a:1"), ("eval_every", 1), ("profile", True), ("config", {"num_layers": 6})]:
        with pytest.raises(api.InputError, match=f"{key}.* has no effect"):
            api.Trainer(tiny_model(), **job, **{key: value})
    with pytest.raises(api.InputError, match="encoding"):
        api.evaluate(tiny_model(), data=[{"text": "ab"}], encoding="latin2")
    with pytest.raises(api.InputError, match="--data"):
        api.load(tiny_model(), data=[{"text": "ab"}])
    with pytest.raises(api.InputError, match="max_batch"):
        api.load(tiny_model(), max_batch=4)
    with caplog.at_level(logging.WARNING, "shoal"):
        trainer = api.Trainer(api.Recipe(tiny_model(), top_k=3), **job)
        trainer.run()
        assert caplog.messages == ["top_k has no effect on 'shoal train'"]
        api.Trainer(trainer.recipe, out=tmp_path / "again", top_k=None).run()
        assert len(caplog.messages) == 1


def test_a_trainer_refuses_to_be_one_of_a_launchers_processes(tiny_model, data, tmp_path, monkeypatch):
    torchrun = {"RANK": 1, "LOCAL_RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
    for name, value in torchrun.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(api.InputError, match="torchrun --no-python shoal train"):
        api.Trainer(tiny_model(), data=data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_every_flag_is_a_keyword():
    settings = {
        "prompt_template": "{a}\n\n{b}",
        "completion_template": "{c}",
        "encoding": "latin2",
        "add_tokens": ["<a>", "<b,c>"],
        "dora": True,
        "chat_template": "chatml",
    }
    assert settings.items() <= api.Recipe(**settings).settings.items()
    changes = api.Recipe(generation_config={"num_beams": None}).settings["generation_config"]
    assert json.loads(changes) == {"num_beams": None}
