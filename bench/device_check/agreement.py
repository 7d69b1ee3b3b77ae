"""How far a run on the device is from the same run on the CPU."""

import array
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bench.common import Record
from bench.device_check.job import CheckError
from bench.device_check.runner import FAIL, PASS, Outcome

F32_BOUND = 1e-4
F32 = dict.fromkeys(("loss", "norm", "weights"), F32_BOUND)
BF16 = {"loss": 0.02, "norm": 0.05}


def bound_text(bounds: Mapping[str, float]) -> str:
    return ", ".join(f"{bound:.0e}" for bound in dict.fromkeys(bounds.values()))


def worst(gaps: Iterable[float]) -> float:
    """Python's max would pass over a NaN."""
    return max(math.inf if math.isnan(gap) else gap for gap in gaps)


def judge(gaps: Mapping[str, float], bounds: Mapping[str, float]) -> Outcome:
    """The figure is the gap that is nearest to its bound."""
    name = max(gaps, key=lambda name: gaps[name] / bounds[name])
    figure = f"{name} off by {gaps[name]:.0e}"
    if gaps[name] <= bounds[name]:
        return Outcome(PASS, figure)
    return Outcome(FAIL, figure, ", ".join(f"{name} off by {gap:.1e}" for name, gap in gaps.items()))


def metrics_of(run: Path) -> list[Record]:
    """The whole lines, since the run may be writing."""
    file = run / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def steps_of(run: Path) -> list[Record]:
    return [line for line in metrics_of(run) if "loss" in line]


def metric_gaps(found: Sequence[Record], expected: Sequence[Record]) -> dict[str, float]:
    if [line["step"] for line in found] != [line["step"] for line in expected]:
        raise CheckError("the runs logged different steps")
    if not any(line.get("grad_norm") for line in expected):
        raise CheckError("the CPU's run has no gradient to compare with")

    def gap(keys: Sequence[str], least: float) -> float:
        pairs = [
            (a.get(key), b[key]) for a, b in zip(found, expected, strict=True) for key in keys if key in b
        ]
        return worst(math.inf if a is None else abs(a - b) / max(abs(b), least) for a, b in pairs)

    # GRPO's loss is about 0, so a loss below 1 is held to the bound itself, and not to that share of it.
    return {"loss": gap(["loss", "aux_loss", "valid_loss"], 1), "norm": gap(["grad_norm"], 1e-30)}


def weights_of(run: Path) -> dict[str, Sequence[float]]:
    (file,) = run.glob("model/*.safetensors")
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    weights: dict[str, Sequence[float]] = {}
    for name, entry in json.loads(content[8:start]).items():
        if name != "__metadata__":
            if entry["dtype"] != "F32":
                raise CheckError(f"{name} is saved in {entry['dtype']}")
            first, end = entry["data_offsets"]
            weights[name] = array.array("f", content[start + first : start + end])
    return weights


def compare_runs(found: Path, expected: Path, bounds: Mapping[str, float] = F32) -> Outcome:
    gaps = metric_gaps(metrics_of(found), metrics_of(expected))
    if "weights" in bounds:
        ours, theirs = weights_of(found), weights_of(expected)
        gaps["weights"] = worst(
            abs(a - b) for name in theirs for a, b in zip(ours[name], theirs[name], strict=True)
        )
    return judge(gaps, bounds)
