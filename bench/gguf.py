"""shoal and llama.cpp on one Q4_K_M file, which llama-quantize makes of random weights of Qwen3-0.6B's shape.

serve and start are measured as in the benchmarks inference and first_token. train is LoRA over the file,
beside LoRA over the weights that it came from, with --quantize int4.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from bench.common import SHARED_DATA, SHOAL, Run, call_torch, megabytes, print_table, train
from bench.first_token import alternated, llama_commands
from bench.inference import compare
from bench.llama_cpp import export_f16, quantize
from bench.random_model import write_rows
from bench.workloads import QWEN3_06B, Workload

PROMPT = "The capital of France is"
TRAINED_TOKENS = 512
TURNS = 3


def serve(_model: Path, gguf: Path) -> None:
    print("Tokens a second, shoal / llama.cpp, and shoal's share of the limit:")
    print_table([compare(Workload("Qwen3-0.6B", QWEN3_06B), gguf, gguf, "none", repeats=2)])


def start(_model: Path, gguf: Path) -> None:
    threads = len(os.sched_getaffinity(0))
    run = [SHOAL, "run", gguf, PROMPT, "--raw", "--temperature", 0, "--max-tokens", 1, "--threads", threads]
    times = alternated({"shoal run": run, **llama_commands(PROMPT, gguf, threads)}, PROMPT, threads, 7)
    print_table(
        [
            {"Command": name, "To the first token": f"{statistics.median(seconds) * 1000:.0f} ms"}
            for name, seconds in times.items()
        ]
    )


def train_lora(model: Path, gguf: Path) -> None:
    data = write_rows(model.parent / "rows.jsonl", QWEN3_06B, [TRAINED_TOKENS] * 3)
    bases: dict[str, list[object]] = {"Q4_K_M": [gguf], "int4": [model, "--quantize", "int4"]}
    runs: dict[str, list[Run]] = {title: [] for title in bases}
    for turn in range(TURNS):
        for title, base in bases.items():
            flags = ["--data", data, "--lora", 16, "--batch-size", 1, "--epochs", 1]
            runs[title].append(train(model.parent / f"{title}-{turn}", *base, *flags))
    table = []
    for title, own in runs.items():
        speed = TRAINED_TOKENS / min(step["seconds"] for run in own for step in run.steps[1:])
        table.append(
            {"LoRA over": title, "Tokens/s": f"{speed:.0f}", "Peak RSS": megabytes(own[0].peak_bytes)}
        )
    print_table(table)


PARTS = {"serve": serve, "start": start, "train": train_lora}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench gguf", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        call_torch("save_model", folder=model, config=QWEN3_06B)
        shutil.copytree(SHARED_DATA / "tokenizers" / "qwen2.5", model, dirs_exist_ok=True)
        gguf = quantize(export_f16(model, Path(folder)), "Q4_K_M")
        os.sync()
        print(f"The file has {megabytes(gguf.stat().st_size)}")
        for part in options.parts:
            PARTS[part](model, gguf)


if __name__ == "__main__":
    main()
