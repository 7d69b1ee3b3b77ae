"""What the tests of XLA's devices share: a quick compiler, a small job, and its comparison with the CPU's."""

from pathlib import Path

import numpy as np
import pytest
from command import step_metrics, write_jsonl
from safetensors.numpy import load_file

QUICK_FLAGS = (Path(__file__).parents[1] / "backends" / "quick_xla_flags.txt").read_text().strip()
XLA = ["--device", "xla-cpu"]
JOB = {"--precision": "f32", "--steps": 5, "--lr": 1e-3, "--schedule": "constant", "--threads": 1}
EIGHT_HEADS = {"hidden_size": 32, "num_attention_heads": 8, "num_hidden_layers": 1}
EIGHT_EXPERTS = {**EIGHT_HEADS, "num_local_experts": 8, "router_aux_loss_coef": 0.02}


@pytest.fixture(autouse=True)
def quick_compiler(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XLA_FLAGS", QUICK_FLAGS)
    monkeypatch.setenv("SHOAL_XLA_CACHE", str(tmp_path_factory.getbasetemp() / "xla"))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Eight of unequal length, so that every step is in one bucket."""
    random = np.random.default_rng(0)
    rows = [random.integers(3, 259, length).tolist() for length in (9, 31, 18, 40, 5, 27, 33, 22)]
    labelled = [{"input_ids": row, "labels": [-100] * 3 + row[3:]} for row in rows]
    return write_jsonl(tmp_path_factory.mktemp("rows") / "rows.jsonl", labelled)


@pytest.fixture
def train(shoal, rows, tmp_path):
    def run(name, model, *flags, **options):
        usual = [word for pair in JOB.items() if pair[0] not in flags for word in pair]
        shoal("train", model, "--data", rows, "--out", tmp_path / name, *usual, *flags, **options)
        return tmp_path / name

    return run


def assert_same_run(found, expected, bound=1e-4):
    for key in ("loss", "grad_norm", "aux_loss", "valid_loss"):
        assert step_metrics(found, key) == pytest.approx(step_metrics(expected, key), rel=bound), key
    ours, theirs = (load_file(next(run.glob("model/*.safetensors"))) for run in (found, expected))
    for name, weight in theirs.items():
        assert np.abs(ours[name] - weight).max() < bound, name


# A small epsilon would blow rounding up into whole steps wherever a gradient is zero.
def check_agreement(train, model, flags=(), xla_flags=()):
    flags = ["--adam-eps", 1e-4, *flags]
    assert_same_run(train("xla", model, *flags, *XLA, *xla_flags), train("cpu", model, *flags))
