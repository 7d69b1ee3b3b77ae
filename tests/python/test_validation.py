"""Whether a run says that it got better: --metric, the best checkpoint, early stopping and the summary."""

import json
import math

import parrot
import pytest
from command import read_jsonl, step_metrics, write_jsonl
from runs import saved_steps, weights

STEADY = ["--precision", "f32", "--threads", 1]
LABELS = [{"prompt": f"{word} {n}", "completion": word[0]} for n in range(4) for word in ("<b>", "yes", "no")]


@pytest.fixture
def labels(tmp_path):
    return write_jsonl(tmp_path / "labels.jsonl", LABELS)


def validations(run):
    return [row for row in read_jsonl(run / "metrics.jsonl") if "valid_loss" in row]


def test_a_metric_is_reported_before_and_after(shoal, tiny_model, labels, tmp_path):
    run = tmp_path / "run"
    job = [
        "train",
        tiny_model(),
        "--data",
        labels,
        "--valid-data",
        labels,
        "--metric",
        "exact-match",
        *STEADY,
    ]
    job += ["--steps", 60, "--lr", 0.01, "--out", run]
    said = " ".join(shoal(*job).stdout.split())
    assert [row["step"] for row in validations(run)] == [0, 12, 24, 36, 48, 60]
    assert validations(run)[0]["valid_loss"] == pytest.approx(
        shoal.json("eval", tiny_model(), "--data", labels, *STEADY)["loss"]
    )
    assert (
        "exact-match 0.0% 100.0%" in said and "prompt <b> 0 target < before" in said and "after < [1]" in said
    )
    assert "--metric exact-match" in said and "no better" not in said
    summary = shoal.json(*job)
    assert (summary["first_valid_score"], summary["valid_score"], summary["best_step"]) == (0, 1, 60)

    shoal("report", run, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Validation score" in page and "score 100.0%" in page and "<td>&#60;b&#62; 0</td>" in page


def test_the_best_checkpoint_is_the_best_by_score(shoal, tiny_model, labels, tmp_path):
    """Learning makes the held-out loss worse, as one row is mislabelled, while the others come right."""
    valid = write_jsonl(
        tmp_path / "valid.jsonl", [*LABELS[:3], {"prompt": "no 0", "completion": "QUITE OTHER WORDS " * 9}]
    )
    run = tmp_path / "run"
    job = ["train", tiny_model(), "--data", labels, "--valid-data", valid, "--metric", "exact-match", *STEADY]
    summary = shoal.json(*job, "--steps", 60, "--lr", 0.01, "--eval-every", 1, "--keep-last", 1, "--out", run)
    trained = validations(run)[1:]
    best = min(trained, key=lambda row: (-row["valid_score"], row["valid_loss"]))
    assert min(trained, key=lambda row: row["valid_loss"])["valid_score"] < best["valid_score"] == 0.75
    assert summary["best_step"] == best["step"] and saved_steps(run) == [best["step"], 60]
    scores = shoal.json("eval", f"{run}@best", "--data", valid, "--metric", "exact-match", *STEADY)
    assert (scores["score"], scores["loss"]) == (0.75, pytest.approx(best["valid_loss"]))


@pytest.mark.parametrize("metric", ["exact-match", "tool-use", "number"])
def test_eval_scores_as_generate_and_score_do(shoal, parrot_run, metric, tmp_path):
    rows = [
        *parrot.rows(),
        {"messages": [{"role": "user", "content": "end"}, {"role": "assistant", "content": "other"}]},
    ]
    data, answers = write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "answers.jsonl"
    shoal(
        "generate",
        parrot_run,
        "--data",
        data,
        "--temperature",
        0,
        "--max-tokens",
        150,
        "--out",
        answers,
        *STEADY,
    )
    assert read_jsonl(answers)[0]["prompt"] == rows[0]["messages"][:1]
    expected = shoal.json("score", metric, answers)["accuracy"]
    assert 0 < expected < 1 or metric == "number"
    assert (
        shoal.json("eval", parrot_run, "--data", data, "--metric", metric, "--max-tokens", 150, *STEADY)[
            "score"
        ]
        == expected
    )


def test_early_stopping_finishes_the_run_for_good(shoal, tiny_model, labels, tmp_path):
    valid = write_jsonl(tmp_path / "valid.jsonl", [{"prompt": "no 0", "completion": "quite other words"}])
    run = tmp_path / "run"
    job = [
        "train",
        tiny_model(),
        "--data",
        labels,
        "--valid-data",
        valid,
        "--lr",
        0.01,
        "--steps",
        200,
        *STEADY,
    ]
    job += ["--eval-every", 3, "--early-stopping", 2, "--out", run]
    assert "Stopping early" in shoal(*job).stderr
    losses = step_metrics(run, "valid_loss")
    assert (
        losses.index(min(losses)) == len(losses) - 3 and len(step_metrics(run)) == 3 * (len(losses) - 1) < 200
    )
    before = weights(run)
    assert "Already finished" in shoal(*job).stdout and weights(run) == before


def test_a_run_that_did_not_help_says_so(shoal, tiny_model, labels, tmp_path):
    job = [
        "train",
        tiny_model(),
        "--data",
        labels,
        "--valid-fraction",
        0.25,
        "--metric",
        "exact-match",
        "--steps",
        2,
    ]
    assert "did no better" in shoal(*job, "--out", tmp_path / "run").stdout


def test_a_metric_needs_rows_with_prompts(shoal, tiny_model, labels, tmp_path):
    job = ["train", tiny_model(), "--metric", "number", "--out", tmp_path / "run"]
    assert "--valid-fraction" in shoal.refuses(*job, "--data", labels)
    text = write_jsonl(tmp_path / "text.jsonl", [{"text": "one two"}] * 4)
    assert "no prompt to answer" in shoal.refuses(*job, "--data", text, "--valid-fraction", 0.5)
    assert not (tmp_path / "run").exists()


def test_shares_of_epochs_and_of_warm_up(shoal, tiny_model, labels, tmp_path):
    run = tmp_path / "run"
    job = [
        "train",
        tiny_model(),
        "--data",
        labels,
        "--batch-size",
        1,
        "--lr",
        0.003,
        "--warmup",
        0.1,
        "--out",
        run,
    ]
    shoal(*job, "--epochs", 2.1)
    assert len(step_metrics(run)) == math.ceil(2.1 * 12)
    assert step_metrics(run, "lr")[:4] == pytest.approx([0.001, 0.002, 0.003, 0.003])
    assert "Already finished" in shoal(*job, "--epochs", 2.1).stdout
    assert "whole steps" in shoal.refuses(*job, "--warmup", 2.5)


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--gradient-accumulation-steps", "--batch-size is the whole step"),
        ("--per_device_train_batch_size", "--batch-size is the whole step"),
        ("--num-generations", "did you mean '--generations'"),
        ("--load-in-4bit", "--quantize int4"),
    ],
)
def test_trls_names_are_translated(shoal, flag, said):
    assert said in shoal.refuses("train", "model", flag, 4)


def test_score_shows_wrong_rows_and_classes_as_scikit_learn_counts_them(shoal, tmp_path):
    from sklearn import metrics

    targets = ["cat", "dog", "eel", "cat", "cat", "dog", "eel", "dog", "cat"]
    answers = ["cat", "cat", "a fish", "cat", "dog", " dog", "cat", "dog", "cat"]
    rows = [
        {"prompt": f"q{n}", "prediction": a, "target": t}
        for n, (a, t) in enumerate(zip(answers, targets, strict=True))
    ]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    scores = shoal.json("score", "exact-match", data, "--show", 2)
    answers, names = [answer.strip() for answer in answers], ["cat", "dog", "eel"]
    expected = metrics.f1_score(targets, answers, labels=names, average=None)
    assert [scores["classes"][name]["f1"] for name in names] == pytest.approx(expected)
    assert scores["macro_f1"] == pytest.approx(expected.mean())
    matrix = metrics.confusion_matrix(targets, answers, labels=[*names, "a fish"])[:3]
    assert [list(row.values()) for row in scores["confusion"].values()] == matrix.tolist()
    assert scores["wrong"] == [
        {"place": f"{data}:2", "prompt": "q1", "target": "dog", "answer": "cat"},
        {"place": f"{data}:3", "prompt": "q2", "target": "eel", "answer": "a fish"},
    ]
    said = " ".join(shoal("score", "exact-match", data).stdout.split())
    assert "cat dog eel (other) cat 3 1 0 0" in said and "prompt q2 target eel answer a fish" in said


def test_number_compares_the_last_numbers(shoal, tmp_path):
    same = [
        ("So 3 + 4 = 7.", "#### 7"),
        ("$1,234.50", "1234.5"),
        ("pages 3-4", "4"),
        ("x = \u22125", "-5"),
        (".5", "0.50"),
        ("-0", "0"),
    ]
    same += [("1,2,3", "3"), ("-$20", "-20"), ("Done.5", "5"), (json.dumps({"n": 10}), 10)]
    other = [
        ("7, not 8", "7"),
        ("none", "none"),
        ("-5", "5"),
        ("100", "10"),
        ("12345678901234567891", "12345678901234567892"),
    ]
    data = write_jsonl(
        tmp_path / "rows.jsonl", [{"prediction": answer, "target": target} for answer, target in other + same]
    )
    wrong = shoal.json("score", "number", data, "--show", 99)["wrong"]
    assert [row["place"] for row in wrong] == [f"{data}:{line + 1}" for line in range(len(other))]
