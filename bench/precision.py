"""The same fine-tuning with more and less rounding. Fails unless the losses stay within their limits.

bf16       beside f32: 1%
int16      beside f32: 0.2% of the validation loss; give it --steps 200
scratch    the same for a small model that starts fresh, on Tiny Shakespeare: 1%; give it --steps 400
quantized  LoRA over int8 and int4 beside a bf16 base: 1% and 4%
lean       full training with the lean optimiser beside f32 masters: 1%, all along the curve
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.common import SHARED_DATA, print_table, progress, train


@dataclass(frozen=True)
class Comparison:
    ranks: list[int]
    exact: str
    limits: dict[str, float]  # by flags
    whole_curve: bool = False
    judges_steps: bool = True  # or only validation
    flags: tuple[object, ...] = ("--data", SHARED_DATA / "wikisql")


SMALL = '{"num_hidden_layers": 4, "hidden_size": 192, "intermediate_size": 512, "num_attention_heads": 3}'
PLAYS = ("--data", SHARED_DATA / "text" / "tinyshakespeare.txt", "--seq-len", 128, "--valid-fraction", 0.02)
COMPARISONS = {
    "bf16": Comparison([0, 16], "--precision f32", {"--precision bf16": 0.01}),
    "int16": Comparison([0], "--precision f32", {"--precision int16": 0.002}, judges_steps=False),
    "scratch": Comparison(
        [0],
        "--precision f32",
        {"--precision int16": 0.01},
        flags=(*PLAYS, "--from-scratch", "--config", SMALL),
    ),
    "quantized": Comparison([16], "--quantize none", {"--quantize int8": 0.01, "--quantize int4": 0.04}),
    "lean": Comparison([0], "--optimizer adamw", {"--optimizer lean": 0.01}, whole_curve=True),
}


def losses_of(options: argparse.Namespace, lora: int, variant: str) -> dict[str, float]:
    progress(f"{f'LoRA {lora}' if lora else 'full'} with {variant}")
    flags = ["--steps", options.steps, "--batch-size", options.batch_size, "--lora", lora, "--eval-every", 0]
    job = ("--data", options.data) if options.data else COMPARISONS[options.comparison].flags
    with tempfile.TemporaryDirectory() as folder:
        run = train(Path(folder, "run"), options.model, *job, *variant.split(), *flags)
    curve = [step["loss"] for step in run.steps]
    if COMPARISONS[options.comparison].whole_curve:
        losses = {f"10 steps from {at + 1}": curve[at : at + 10] for at in range(0, len(curve), 10)}
    else:
        losses = {"last step": curve[-1:], "last 10 steps": curve[-10:]}
    losses["validation"] = run.valid_losses[-1:]
    return {name: statistics.fmean(values) for name, values in losses.items() if values}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/bench precision",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("comparison", nargs="?", choices=COMPARISONS, default="bf16")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", help="by default, WikiSQL")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--lora", type=int, nargs="+", help="ranks; 0 trains every weight")
    options = parser.parse_args()

    comparison, table, passed = COMPARISONS[options.comparison], [], True
    for lora in options.lora or comparison.ranks:
        exact = losses_of(options, lora, comparison.exact)
        for variant, limit in comparison.limits.items():
            for name, loss in losses_of(options, lora, variant).items():
                difference = loss / exact[name] - 1
                passed &= abs(difference) <= limit or not (comparison.judges_steps or name == "validation")
                table.append(
                    {
                        "Training": f"LoRA {lora}" if lora else "full",
                        "With": variant,
                        "Loss": name,
                        comparison.exact: f"{exact[name]:.4f}",
                        "Rounded": f"{loss:.4f}",
                        "Difference": f"{difference:+.2%}",
                    }
                )
    print_table(table)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
