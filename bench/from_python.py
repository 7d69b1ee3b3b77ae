"""Training through the Python package against the command, on the same rows, in alternating runs."""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from bench.common import BUILD, measure, print_table, progress, read_jsonl, train, write_token_rows
from bench.workloads import SMOLLM2_135M

# The rows come from a generator, and the clock is read in Python, so that all its overhead counts.
IN_PYTHON = """
import json, shoal, sys, time
recipe, data, out = sys.argv[1:]
rows = (json.loads(line) for line in open(data))
trainer = shoal.Trainer(shoal.Recipe.from_file(recipe), data=rows, out=out)
print(json.dumps([time.perf_counter() for _ in trainer]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=SMOLLM2_135M["num_hidden_layers"])
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    config = json.dumps({**SMOLLM2_135M, "num_hidden_layers": args.layers})

    draw = random.Random(0)
    tokens = [draw.choices(range(49152), k=args.seq_len) for _ in range(args.batch_size * args.steps)]

    seconds: dict[str, list[float]] = {"shoal train": [], "shoal.Trainer": []}
    for number in range(args.rounds):
        progress(f"round {number + 1}")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            data = folder / "rows.jsonl"
            write_token_rows(data, tokens)
            flags = ["--batch-size", args.batch_size, "--steps", args.steps, "--data", data]
            run = train(folder / "command", "--from-scratch", "--config", config, *flags)
            words = [folder / "command/recipe.toml", data, folder / "python"]
            times = measure(
                sys.executable, "-c", IN_PYTHON, *words, env={"PYTHONPATH": str(BUILD / "python")}
            ).json()
            if read_jsonl(folder / "python/metrics.jsonl")[-1]["loss"] != run.steps[-1]["loss"]:
                sys.exit("the two runs did not compute the same")
        # The first step warms up, and the last one saves.
        seconds["shoal train"] += [step["seconds"] for step in run.steps[1:-1]]
        seconds["shoal.Trainer"] += [times[step] - times[step - 1] for step in range(1, args.steps - 1)]

    rates = {name: args.batch_size * args.seq_len / statistics.median(each) for name, each in seconds.items()}
    print_table(
        [
            {"Through": name, "tok/s": f"{rate:,.0f}", "Ratio": f"{rate / rates['shoal train']:.3f}"}
            for name, rate in rates.items()
        ]
    )


if __name__ == "__main__":
    main()
