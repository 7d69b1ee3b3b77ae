"""The default learning rate and length beside a small grid, on real models.

The grid is fixed, and does not follow the defaults: a rate for each model and a length for each task, then a
third of the rate and three times it, and half the steps and twice them. Each cell is judged by its last
weights. The defaults pass if they are within 5 points of the best score, or within 3% of the best loss.
Adapters have rank 16 and train over an int8 base, which is faster. The task "routes" played no part in
choosing the rule.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bench.common import SHOAL, Record, measure, print_table, progress, read_jsonl
from bench.tasks import TASKS

# With the flags that keep their prompts short.
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "--chat-template", "chatml"),
    "distilgpt2": ("distilbert/distilgpt2",),
    "granite": ("ibm-granite/granite-4.0-350m", "--system", "Answer."),
}
LORA_RATES = {"smollm2": 1.2e-3, "distilgpt2": 9.1e-4, "granite": 6.8e-4}
FULL_RATES = {"smollm2": 1.7e-4, "distilgpt2": 1.3e-4, "granite": 9.8e-5}
STEPS = {"classify": 375, "extract": 84, "sql": 135, "calls": 108, "text": 25, "sums": 130, "routes": 84}
CHANGES = {"centre": (1, 1), "lr/3": (1 / 3, 1), "lr*3": (3, 1), "steps/2": (1, 0.5), "steps*2": (1, 2)}


@dataclass(frozen=True)
class Cell:
    model: str
    task: str
    full: bool
    lr: float = 0
    steps: int = 0

    def flags(self, data: Path) -> list[object]:
        own = MODELS[self.model]
        if TASKS[self.task].has_calls and self.model != "granite":
            own = (own[0], "--chat-template", "chatml-tools")
        adapter = [] if self.full else ["--lora", 16, "--quantize", "int8"]
        return [*own, "--data", data / "train.jsonl", *adapter, "--threads", 1]


class Grid:
    """Results are added to a file as they come, so that hours of them need not be measured at once."""

    def __init__(self, folder: Path, results: Path) -> None:
        self._data = {name: task.write(folder / name) for name, task in TASKS.items()}
        self._results = results
        results.touch()

    def beside_default(self, cell: Cell, changes: list[str]) -> dict[str, Cell]:
        plan = measure(SHOAL, "plan", "train", *cell.flags(self._data[cell.task]), "--json").json()
        rate = (FULL_RATES if cell.full else LORA_RATES)[cell.model]
        return {"default": replace(cell, lr=plan["lr"], steps=plan["steps"])} | {
            name: replace(
                cell,
                lr=float(f"{rate * CHANGES[name][0]:.2g}"),
                steps=round(STEPS[cell.task] * CHANGES[name][1]),
            )
            for name in changes
        }

    def result(self, cell: Cell) -> Record:
        for known in read_jsonl(self._results):
            if known["cell"] == asdict(cell):
                return known
        data, metric = self._data[cell.task], TASKS[cell.task].metric
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder, "run")
            measure(SHOAL, "train", *cell.flags(data), "--lr", cell.lr, "--steps", cell.steps, "--out", run)
            judging = ["--metric", metric] if metric else []
            scores = measure(SHOAL, "eval", run, "--data", data, *judging, "--threads", 1, "--json").json()
        result = {"cell": asdict(cell), "loss": scores["loss"], "score": scores.get("score")}
        progress(json.dumps(result))
        with self._results.open("a") as file:
            file.write(json.dumps(result) + "\n")
        return result


def table_row(cells: dict[str, Cell], results: dict[Cell, Record]) -> Record:
    def shown(result: Record) -> str:
        return (
            f"{result['loss']:.3f}"
            if result["score"] is None
            else f"{result['score']:.0%} ({result['loss']:.2f})"
        )

    default, grid = cells["default"], [results[cell] for cell in cells.values()]
    own = results[default]
    passes = own["loss"] <= 1.03 * min(result["loss"] for result in grid) or (
        own["score"] is not None and own["score"] >= max(result["score"] for result in grid) - 0.05 - 1e-9
    )
    return {
        "Model": default.model,
        "Task": f"{default.task}, {TASKS[default.task].training:,} rows",
        "Chosen": f"{default.lr:g} x {default.steps}",
        **{name: shown(results[cell]) for name, cell in cells.items()},
        "Passes": "yes" if passes else "NO",
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/bench defaults",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["smollm2", "distilgpt2"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--full", action="store_true", help="train every weight")
    parser.add_argument(
        "--results", type=Path, help="keep the cells in this file, and take those that it has"
    )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        grid = Grid(Path(folder), options.results or Path(folder, "results.jsonl"))
        rows = [
            grid.beside_default(Cell(model, task, options.full), options.changes)
            for model in options.models
            for task in options.tasks
        ]
        cells = list(dict.fromkeys(cell for row in rows for cell in row.values()))
        results = dict(zip(cells, pool.map(grid.result, cells), strict=True))
    print_table([table_row(row, results) for row in rows])
    return 0


if __name__ == "__main__":
    sys.exit(main())
