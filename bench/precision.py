"""The same fine-tuning in bf16 and in f32. Fails unless they end within 1% of each other."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from bench.common import SHARED_DATA, print_table, progress, train

TOLERANCE = 0.01


def final_losses(options: argparse.Namespace, lora: int, precision: str) -> dict[str, float]:
    progress(f"{f'LoRA {lora}' if lora else 'full'} in {precision}")
    flags = ["--steps", options.steps, "--batch-size", options.batch_size, "--lora", lora, "--eval-every", 0]
    with tempfile.TemporaryDirectory() as folder:
        run = train(
            Path(folder, "run"), options.model, "--data", options.data, "--precision", precision, *flags
        )
    losses = {
        "last step": run.steps[-1]["loss"],
        "last 10 steps": statistics.fmean(step["loss"] for step in run.steps[-10:]),
    }
    return losses | ({"validation": run.valid_losses[-1]} if run.valid_losses else {})


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench precision", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", default=SHARED_DATA / "wikisql")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--lora", type=int, nargs="+", default=[0, 16], help="ranks; 0 trains every weight")
    options = parser.parse_args()

    table, worst = [], 0.0
    for lora in options.lora:
        exact, rounded = (final_losses(options, lora, precision) for precision in ("f32", "bf16"))
        for name, loss in exact.items():
            difference = rounded[name] / loss - 1
            worst = max(worst, abs(difference))
            table.append(
                {
                    "Training": f"LoRA {lora}" if lora else "full",
                    "Loss": name,
                    "f32": f"{loss:.4f}",
                    "bf16": f"{rounded[name]:.4f}",
                    "Difference": f"{difference:+.2%}",
                }
            )
    print_table(table)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
