"""What a run saves and logs, where it can start from, and the recipes that describe it."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from command import read_jsonl, step_metrics, write_jsonl
from runs import checkpoint, history, saved_steps, weights, write_sums
from safetensors.numpy import load_file, save_file

RECIPES = sorted((Path(__file__).resolve().parents[2] / "recipes").glob("*.toml"))
POISON = 200


@pytest.fixture
def rows(tmp_path):
    return write_sums(tmp_path / "rows.jsonl")


@pytest.fixture
def train(shoal, tiny_model, rows, tmp_path):
    """train(*flags) returns the run folder."""

    def run(*flags, model=None, data=rows, out="run"):
        usual = ("--batch-size", 2, "--threads", 1, "--precision", "f32")
        shoal("train", model or tiny_model(), "--data", data, "--out", tmp_path / out, *usual, *flags)
        return tmp_path / out

    return run


def test_the_start_is_announced_in_plain_words(shoal, tiny_model, rows, tmp_path):
    count = sum(tensor.size for tensor in load_file(tiny_model() / "model.safetensors").values())
    flags = ("--steps", 1, "--batch-size", 2, "--micro-batch", 2, "--threads", 1, "--precision", "f32")
    said = shoal("train", tiny_model(), "--data", rows, "--out", tmp_path / "run", *flags).stderr
    assert (
        f"Training {count:,} parameters for 1 step of 2 examples, 2 at a time, in f32 on 1 thread\n" in said
    )


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], [10]),
        (["--save-every", 3], [9, 10]),
        (["--save-every", 1, "--keep-last", 3, "--keep-every", 2], [1, 3, 5, 7, 8, 9, 10]),
        (["--save-minutes", 1e-9, "--keep-last", 4], [7, 8, 9, 10]),
    ],
)
def test_when_checkpoints_are_saved_and_which_are_kept(train, flags, kept):
    assert saved_steps(train("--steps", 10, *flags)) == kept


def test_the_best_checkpoint_is_kept_and_can_be_named(shoal, train, tmp_path):
    # Validation gains from what the two sets share, and then loses by what they do not.
    data = write_jsonl(tmp_path / "train.jsonl", [{"text": "abcabcabcabc"}] * 2)
    valid = write_jsonl(tmp_path / "valid.jsonl", [{"text": "abcabcxyz"}])
    flags = ("--steps", 30, "--lr", 0.01, "--eval-every", 2, "--keep-last", 1, "--valid-data", valid)
    run = train(*flags, data=data)
    losses = {row["step"]: row["valid_loss"] for row in history(run) if "valid_loss" in row}
    best = min(losses, key=losses.get)
    assert list(losses) == list(range(0, 31, 2))
    assert saved_steps(run) == [best, 30]
    for which, step in [("@best", best), (f"@{best}", best), ("", 30)]:
        scores = shoal.json("eval", f"{run}{which}", "--data", valid, "--precision", "f32", "--threads", 1)
        assert scores["loss"] == pytest.approx(losses[step], rel=1e-6)
    assert f"it has {best}, 30" in shoal.refuses("eval", f"{run}@29", "--data", valid)

    further = train("--steps", 1, "--lr", 0, model=f"{run}@best", data=valid, out="further")
    assert step_metrics(further) == pytest.approx([losses[best]], rel=1e-6)


def test_held_out_rows_never_train_and_score_as_they_did(shoal, tiny_model, train, rows):
    run = train("--valid-fraction", 0.2, "--epochs", 1)
    held_out = read_jsonl(run / "valid.jsonl")
    assert len(held_out) == 2 and all(row in read_jsonl(rows) for row in held_out)
    scores = shoal.json("eval", run, "--data", run / "valid.jsonl", "--precision", "f32", "--threads", 1)
    assert scores["loss"] == pytest.approx(step_metrics(run, "valid_loss")[-1], rel=1e-6)
    every_target = shoal.json("data", tiny_model(), "--data", rows)["targets"]
    assert sum(step_metrics(run, "targets")) + scores["targets"] == every_target


@pytest.fixture
def poisoned(tiny_model, tmp_path):
    """A model that gives NaN for any row with the token POISON."""
    folder = shutil.copytree(tiny_model(), tmp_path / "poisoned")
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][POISON] = np.nan
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def ids_rows(path, firsts):
    return write_jsonl(path, [{"input_ids": [first, 5, 6, 7]} for first in firsts])


IN_ORDER = ("--batch-size", 1, "--no-shuffle", "--schedule", "constant", "--lr", 0.01, "--threads", 1)


@pytest.mark.parametrize("flags", [[], ["--clip", 0], ["--precision", "bf16"], ["--lora", 2]])
def test_a_step_that_is_not_finite_is_counted_and_changes_nothing(shoal, poisoned, tmp_path, flags):
    def train_on(name, firsts):
        data = ids_rows(tmp_path / f"{name}.jsonl", firsts)
        return shoal.json(
            "train", poisoned, "--data", data, "--out", tmp_path / name, "--epochs", 1, *IN_ORDER, *flags
        )

    assert train_on("some", [10, POISON, POISON, 11, POISON, 12])["skipped_steps"] == 3
    assert train_on("none", [10, 11, 12])["skipped_steps"] == 0
    assert weights(tmp_path / "some") == weights(tmp_path / "none")
    skipped = [(row["step"], row["loss"]) for row in history(tmp_path / "some") if row.get("skipped")]
    assert skipped == [(2, None), (3, None), (5, None)]


def test_several_in_a_row_stop_the_run_with_its_checkpoint_intact(shoal, poisoned, tmp_path):
    data, run = ids_rows(tmp_path / "ids.jsonl", [10, 11] + [POISON] * 9), tmp_path / "run"
    saving = ("--save-every", 1, "--keep-last", 1, "--out", run)
    said = shoal("train", poisoned, "--data", data, *IN_ORDER, *saving, status=1).stderr
    assert "stopped at step 7: 5 steps in a row" in said
    assert saved_steps(run) == [2]
    assert not (run / "model").exists()
    fine = ("--data", ids_rows(tmp_path / "fine.jsonl", [10]))
    assert f"{run}@2 names the last weights" in shoal("eval", run, *fine, status=1).stderr
    assert np.isfinite(shoal.json("eval", f"{run}@2", *fine)["loss"])


def test_a_run_starts_from_renamed_and_partial_weights(shoal, tiny_model, train, rows, tmp_path):
    donor = load_file(tiny_model() / "model.safetensors")
    deeper = ("--set", "config.num_hidden_layers=3", "--init-from", tiny_model(), "--steps", 1, "--lr", 0)
    misfit = shoal.refuses("train", tiny_model(), "--data", rows, "--out", tmp_path / "run", *deeper)
    assert "model.layers.2.mlp.down_proj.weight: expected f32 [48, 72], found nothing" in misfit

    flags = (
        *deeper,
        "--init-rename",
        "model.layers.1=model.layers.2",
        "--init-fresh",
        "model.layers.1,lm_head",
    )
    started = load_file(train(*flags) / "model/model.safetensors")
    for name, tensor in started.items():
        if not name.startswith(("model.layers.1.", "lm_head.")):
            assert np.array_equal(tensor, donor[name.replace("layers.2", "layers.1")]), name
        elif tensor.ndim == 1:
            assert (tensor == 1).all(), name
        else:
            assert tensor.std() == pytest.approx(0.02, rel=0.1), name
    assert saved_steps(train(*flags, "--steps", 2)) == [1, 2]
    mistyped = ("train", tiny_model(), "--data", rows, "--out", tmp_path / "other", "--init-fresh", "lm_hed")
    assert "lm_hed" in shoal.refuses(*mistyped)


def test_tensorboard_and_the_metrics_have_each_step_once_with_expert_load(tiny_model, train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flags = (
        "--steps",
        6,
        "--save-every",
        3,
        "--valid-fraction",
        0.2,
        "--eval-every",
        3,
        "--balance-coef",
        0.01,
    )
    run = train(*flags, model=tiny_model("mixtral"))
    shutil.rmtree(checkpoint(run, 6))
    train(*flags, model=tiny_model("mixtral"))

    events = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
    tags = {f"train/{key}": key for key in ("loss", "aux_loss", "lr", "grad_norm")} | {
        "valid/loss": "valid_loss"
    }
    for tag, key in tags.items():
        logged = [(row["step"], np.float32(row[key])) for row in history(run) if key in row]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == logged
    assert step_metrics(run, "step") == [0, 1, 2, 3, 3, 4, 5, 6, 6]

    load = np.array(step_metrics(run, "expert_load"))
    assert load.shape == (6, 2, 4)
    assert load.sum(axis=2) == pytest.approx(1, abs=1e-5)
    busiest = [event.value for event in events.Scalars("busiest_expert/layer_1")]
    assert busiest == pytest.approx(load[:, 1].max(axis=1), abs=1e-6)


def test_what_is_cut_from_a_stream_is_counted(shoal, tiny_model, tmp_path):
    lengths = [(1, 1), (1, 99), (99, 1), (99, 1)]
    stream = "".join(json.dumps({"prompt": "q" * p, "completion": "a" * c}) + "\n" for p, c in lengths)
    flags = ("--seq-len", 32, "--steps", 3, "--threads", 1, "--out", tmp_path / "run")
    said = shoal("train", tiny_model(), "--data", "-", *flags, input=stream).stderr
    assert said.count("1 of 2 examples are truncated") == said.count("dropped 2 of 4 examples") == 1


def test_a_model_tuned_under_a_template_with_no_end_token_stops(shoal, train, tmp_path):
    template = tmp_path / "plain.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}.{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    data = write_jsonl(tmp_path / "one.jsonl", [{"prompt": "Sky?", "completion": "blue"}])
    run = train("--chat-template", template, "--steps", 30, "--lr", 0.01, data=data)
    answer = shoal.json("run", run, "Sky?", "--temperature", 0, "--max-tokens", 20, "--threads", 1)
    assert (answer["text"], answer["finish_reason"]) == ("blue.", "stop")


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_shipped_recipe_trains_and_its_saved_copy_repeats_the_run(shoal, tiny_model, tmp_path, recipe):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"text": f"{n} times {n} is {n * n}."} for n in range(99)])
    if recipe.stem.startswith("finetune"):
        smaller = [tiny_model()]
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 259}
        smaller = ["--tokenizer", tiny_model(), "--seq-len", 32]
        smaller += [f"--set=config.{key}={value}" for key, value in sizes.items()]
    first, second = tmp_path / "first", tmp_path / "second"
    shoal("train", "--recipe", recipe, *smaller, "--data", data, "--steps", 2, "--threads", 1, "--out", first)
    saved = tomllib.loads((first / "recipe.toml").read_text())
    assert {"micro_batch", "precision", "lr", "warmup", "seed", "seq_len"} <= saved.keys()
    assert all(0 < norm < np.inf for norm in step_metrics(first, "grad_norm"))

    shoal("train", "--recipe", first / "recipe.toml", "--out", second)
    assert (weights(second), history(second)) == (weights(first), history(first))
    assert tomllib.loads((second / "recipe.toml").read_text()) == {**saved, "out": str(second)}
