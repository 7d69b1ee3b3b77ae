"""shoal's training beside itself and beside the machine's limits, on random weights.

int8: LoRA over an int8 base beside LoRA over the bf16 weights. long: LoRA on Qwen3-0.6B's shape at 4,096
tokens. threads: full training on one thread and on two, its serial share, and how many of 8 and of 64
threads its tasks would keep busy. A time is the best step after the first, of runs taken in turns.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.common import BUILD, Record, Run, machine_limits, measure, print_table, progress, train
from bench.random_model import write_model, write_rows
from bench.workloads import BATCH, QWEN3_06B, WORKLOADS, Workload


@dataclass(frozen=True)
class Options:
    folder: Path
    steps: int
    repeats: int
    layers: int | None
    peak: float


class Job:
    def __init__(self, options: Options, workload: Workload, batch: int = BATCH, length: int = 512) -> None:
        workload = workload.cut_to(options.layers) if options.layers else workload
        self.options, self.tokens = options, batch * length
        self.operations = workload.operations_per_token(length) * self.tokens
        model = write_model(options.folder / "model", workload.config)
        data = write_rows(options.folder / "rows.jsonl", workload.config, [length] * batch * options.steps)
        self.flags = [
            model,
            "--data",
            data,
            "--lora",
            workload.lora,
            "--batch-size",
            batch,
            "--epochs",
            1,
            "--seq-len",
            length,
        ]

    def run(self, *flags: object) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            run = train(Path(folder, "run"), *self.flags, *flags)
        progress(
            f"  {' '.join(map(str, flags))}: steps of {[round(step['seconds'], 2) for step in run.steps]} s"
        )
        return run

    def compare(self, variants: Mapping[str, Sequence[object]]) -> list[Record]:
        """The first variant is the one that the others are measured against."""
        best = dict.fromkeys(variants, float("inf"))
        for _ in range(self.options.repeats):
            for title, flags in variants.items():
                best[title] = min(best[title], *(step["seconds"] for step in self.run(*flags).steps[1:]))
        return [
            {
                "Training": title,
                "Tokens/s": f"{self.tokens / seconds:,.0f}",
                "To the first": f"{next(iter(best.values())) / seconds:.2f}x",
                "Of the floating peak": f"{self.operations / seconds / self.options.peak:.0%}",
            }
            for title, seconds in best.items()
        ]


def over_int8(options: Options) -> None:
    job = Job(options, WORKLOADS["lora"])
    print_table(job.compare({"LoRA over bf16": [], "LoRA over int8": ["--quantize", "int8"]}))


def long_rows(options: Options) -> None:
    job = Job(options, Workload("Qwen3-0.6B", QWEN3_06B, lora=16), batch=1, length=4096)
    print_table(job.compare({"LoRA at 4,096 tokens": []}))


def over_threads(options: Options) -> None:
    job = Job(options, WORKLOADS["full"])
    print_table(job.compare({"one thread": ["--threads", 1], "two threads": ["--threads", 2]}))
    one = measure("taskset", "--cpu-list", min(os.sched_getaffinity(0)), BUILD / "machine_peak").json()
    every = machine_limits()
    print(
        f"The peak itself is {every['f32'] / one['f32']:.2f}x as high on {every['threads']} cores as on one."
    )
    table = []
    for threads in (2, 8, 64):
        step = job.run("--threads", threads, "--profile").summary["profile"]["steps"]["median"]
        table.append(
            {
                "Threads": threads,
                "Serial share": f"{step['serial_share']:.2%}",
                "Kept busy": f"{step['threads_used']:.1f}",
            }
        )
    print_table(table)


PARTS: dict[str, Callable[[Options], None]] = {"int8": over_int8, "long": long_rows, "threads": over_threads}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench efficiency", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--steps", type=int, default=3, help="with the first, which does not count")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--layers", type=int, help="cut the models short, for a quick look")
    asked = parser.parse_args()
    if asked.steps < 2 or asked.repeats < 1:
        parser.error("there must be 2 steps or more, and a repeat")

    machine = machine_limits()
    peak = max(machine["f32"], machine["bf16"])
    print(f"Peak on {machine['threads']} threads: {peak / 1e9:.0f} GFLOP/s", flush=True)
    for part in asked.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Options(Path(folder), asked.steps, asked.repeats, asked.layers, peak))


if __name__ == "__main__":
    main()
