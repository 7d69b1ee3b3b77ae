"""--profile, and what the number of threads may change. Nothing here depends on how fast the machine is."""

import pytest
from command import step_metrics, write_jsonl
from runs import history, weights


@pytest.fixture
def rows(tmp_path):
    """Of several blocks of attention, so that many threads cut them into stretches."""
    ids = [[(7 * n + i * i) % 250 for i in range(length)] for n, length in enumerate([200, 70, 5, 131])]
    return write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": row} for row in ids])


def calls(step):
    return {operation["name"]: operation["calls"] for operation in step["operations"]}


def test_training_shows_one_step_and_gives_the_same_weights(shoal, tiny_model, rows, tmp_path):
    job = ["train", tiny_model(), "--data", rows, "--batch-size", 4, "--micro-batch", 2]
    job += ["--valid-data", rows, "--eval-every", 4, "--threads", 2]
    assert "profile" not in shoal.json(*job, "--steps", 4, "--out", tmp_path / "plain")
    profile = shoal.json(*job, "--steps", 4, "--profile", "--out", tmp_path / "run")["profile"]
    assert weights(tmp_path / "run") == weights(tmp_path / "plain")

    assert (profile["threads"], list(profile["steps"])) == (2, ["median"])
    assert min(profile[limit] for limit in ("f32_gflops", "int8_gops", "memory_gb_per_second")) > 0
    step = profile["steps"]["median"]
    # Two passes through two blocks of seven linear layers.
    wanted = {"linear": 28, "linear_backward": 28, "attention": 4, "head_loss": 2, "adamw": 1}
    assert calls(step).items() >= wanted.items()
    seconds = [operation["seconds"] for operation in step["operations"]]
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < sum(seconds) < step["seconds"]
    assert 0 < step["serial_share"] < 1
    assert all(row["share_of_limit"] > 0 and 1 <= row["threads_used"] <= 2 for row in step["operations"])

    assert "finished no step" in shoal(*job, "--steps", 4, "--profile", "--out", tmp_path / "run").stdout
    table = shoal(*job, "--profile", "--steps", 5, "--out", tmp_path / "run").stdout
    assert all(words in table for words in ("The first step", "Of limit", "linear_backward", "Serial share"))


def test_run_shows_the_prompt_apart_from_decoding(shoal, tiny_model):
    job = ["run", tiny_model(), "--raw", "Once upon a time", "--max-tokens", 4, "--temperature", 0]
    steps = shoal.json(*job, "--profile")["profile"]["steps"]
    assert list(steps) == ["prompt", "median"]
    assert all(calls(step)["cached_attention"] == 2 and calls(step)["sample"] == 1 for step in steps.values())
    shown = shoal(*job, "--profile")
    assert "The prompt" in shown.stderr
    assert shown.stdout == shoal(*job).stdout


def test_eval_shows_a_pass_and_a_cluster_is_refused(shoal, tiny_model, rows):
    job = ["eval", tiny_model(), "--data", rows, "--profile"]
    assert "head_loss" in shoal(*job).stdout
    assert "--profile" in shoal.refuses(*job, "--cluster", "--peers", "127.0.0.1:1")


@pytest.mark.parametrize(
    ("family", "flags"),
    [("qwen3", []), ("mixtral", ["--precision", "bf16"]), ("llama", ["--lora", 4, "--quantize", "int8"])],
)
def test_any_number_of_threads_gives_the_same_bytes(shoal, tiny_model, rows, tmp_path, family, flags):
    job = ["train", tiny_model(family), "--data", rows, "--batch-size", 4, "--micro-batch", 4, "--steps", 2]
    runs = [tmp_path / str(threads) for threads in (1, 2, 5, 16, 64)]
    for run in runs:
        shoal(*job, *flags, "--threads", run.name, "--out", run)
        assert (history(run), weights(run)) == (history(runs[0]), weights(runs[0]))


def test_gradients_in_integers_are_close_to_exact_ones(shoal, tiny_model, rows, tmp_path):
    job = ["train", tiny_model(), "--data", rows, "--lora", 4, "--quantize", "int8", "--precision", "f32"]
    job += ["--batch-size", 4, "--steps", 8, "--lr", 0.01]
    shoal(*job, "--out", tmp_path / "rounded")
    shoal(*job, "--exact-gradients", "--out", tmp_path / "exact")
    rounded, exact = (step_metrics(tmp_path / name) for name in ("rounded", "exact"))
    assert rounded[0] == exact[0]
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.01)
    assert rounded[-1] < 0.97 * rounded[0]
