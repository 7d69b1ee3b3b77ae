"""Shared prefixes and 16-bit products change a run's speed, and its numbers only by rounding."""

import shutil
import tomllib

import pytest
from command import step_metrics, write_jsonl
from runs import weights

SYSTEM = "You sort questions into kinds, and answer each with a single word. Do not explain."
FAMILIES = ["llama", "gpt2", "gemma3_text", "gpt_oss", "deepseek_v3", "qwen3_5_text", "nemotron_h", "lfm2"]


@pytest.fixture
def rows(tmp_path):
    turns = [
        [
            ("system", SYSTEM if n % 5 else "Be brief."),
            ("user", f"What is {n} + {n * n}?"),
            ("assistant", f"It is {n + n * n}."),
        ]
        for n in range(12)
    ]
    messages = [[{"role": role, "content": text} for role, text in each] for each in turns]
    return write_jsonl(tmp_path / "rows.jsonl", [{"messages": each} for each in messages])


def recipe_of(run):
    return tomllib.loads((run / "recipe.toml").read_text())


def assert_alike(run, other, tolerance):
    for key in ("loss", "grad_norm", "tokens", "targets"):
        assert step_metrics(run, key) == pytest.approx(step_metrics(other, key), rel=tolerance), key


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_is_that_of_the_examples_apart(shoal, tiny_model, rows, tmp_path, family):
    job = [tiny_model(family), "--data", rows, "--precision", "f32"]
    for name, flags in {"shared": [], "apart": ["--no-share-prefixes"]}.items():
        shoal("train", *job, "--steps", 3, "--lr", 1e-3, "--out", tmp_path / name, *flags)
    assert_alike(tmp_path / "shared", tmp_path / "apart", 1e-4)
    assert weights(tmp_path / "shared") != weights(tmp_path / "apart")
    shared, apart = (shoal.json("eval", *job, flag) for flag in ("--share-prefixes", "--no-share-prefixes"))
    assert shared["loss"] == pytest.approx(apart["loss"], rel=1e-5)
    assert shared["token_accuracy"] == apart["token_accuracy"]


def test_dropout_shares_nothing(shoal, tiny_model, rows, tmp_path):
    job = [tiny_model("llama"), "--data", rows, "--steps", 2, "--dropout", 0.1, "--micro-batch", 4]
    shoal("train", *job, "--out", tmp_path / "shared")
    shoal("train", *job, "--out", tmp_path / "apart", "--no-share-prefixes")
    assert weights(tmp_path / "shared") == weights(tmp_path / "apart")


def test_the_planner_makes_room_for_a_long_prefix(shoal, tiny_model, tmp_path):
    start = [3 + n % 200 for n in range(1500)]
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": start + [9 + n] * 20} for n in range(8)])
    job = ["plan", "train", tiny_model("llama", max_position_embeddings=2048), "--data", rows]
    shared, apart = shoal.json(*job), shoal.json(*job, "--no-share-prefixes")
    assert (shared["micro_batch"], apart["micro_batch"]) == (2, 1)
    assert shared["operations_per_step"] < apart["operations_per_step"] / 4


def test_a_run_from_before_sharing_goes_on_without(shoal, tiny_model, rows, tmp_path):
    job = [tiny_model("llama"), "--data", rows, "--schedule", "constant"]
    shoal("train", *job, "--steps", 4, "--out", tmp_path / "whole", "--no-share-prefixes")
    shoal("train", *job, "--steps", 2, "--out", tmp_path / "old", "--no-share-prefixes")
    recipe = tmp_path / "old" / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("share_prefixes = false\n", ""))
    shoal("train", *job, "--steps", 4, "--out", tmp_path / "old")
    assert recipe_of(tmp_path / "old")["share_prefixes"] is False
    assert weights(tmp_path / "old") == weights(tmp_path / "whole")


@pytest.mark.parametrize(("family", "flags"), [("llama", []), ("gpt2", ["--lora", 4]), ("qwen3_moe", [])])
def test_int16_is_near_f32_and_the_same_on_any_threads(shoal, tiny_model, rows, tmp_path, family, flags):
    job = [tiny_model(family), "--data", rows, "--steps", 3, "--lr", 1e-4, "--micro-batch", 8, *flags]
    for name, precision, threads in (("exact", "f32", 1), ("one", "int16", 1), ("three", "int16", 3)):
        shoal("train", *job, "--precision", precision, "--threads", threads, "--out", tmp_path / name)
    assert_alike(tmp_path / "one", tmp_path / "exact", 2e-3)
    assert weights(tmp_path / "one") == weights(tmp_path / "three")


def test_an_int16_run_keeps_its_precision_wherever_it_resumes(shoal, tiny_model, rows, tmp_path):
    job = [tiny_model("llama"), "--data", rows]
    shoal("train", *job, "--steps", 2, "--precision", "int16", "--out", tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "moved")
    shoal("train", *job, "--steps", 3, "--out", tmp_path / "run", env={"SHOAL_ISA": "portable"})
    shoal("train", *job, "--steps", 3, "--out", tmp_path / "moved", "--device", "xla-cpu")
    assert recipe_of(tmp_path / "run")["precision"] == recipe_of(tmp_path / "moved")["precision"] == "int16"
    assert_alike(tmp_path / "moved", tmp_path / "run", 1e-4)
    shoal(
        "export",
        tmp_path / "run",
        "--recipe",
        tmp_path / "run" / "recipe.toml",
        "--format",
        "hf",
        "--out",
        tmp_path / "own",
    )
    assert "no file holds" in shoal.refuses(
        "export", tmp_path / "run", "--format", "hf", "--precision", "int16", "--out", tmp_path / "hf"
    )
