"""Prefill and decoding speed of shoal and of llama.cpp, on the same random weights at equal bits a weight.

Both keep the token table at 8 bits and the cache at 16. Each figure is the best of a few runs, taken in
turns; llama.cpp's is also the better of flash attention on and off.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.common import BUILD, Record, call_torch, machine_limits, measure, print_table, progress
from bench.llama_cpp import GGUF_TYPES, export_f16, llama, quantize
from bench.workloads import GEMMA3_1B, LFM25_350M, QWEN3_06B, QWEN35_08B, SMOLLM2_135M, Workload

SHAPES = {
    "SmolLM2-135M": SMOLLM2_135M,
    "Qwen3-0.6B": QWEN3_06B,
    "Qwen3.5-0.8B": QWEN35_08B,
    "gemma-3-1b": GEMMA3_1B,
    "LFM2.5-350M": LFM25_350M,
}


@dataclass(frozen=True)
class Load:
    title: str
    prompt: int
    answer: int
    streams: int
    figure: str


LOADS = [
    Load("Prefill of 512", 512, 1, 1, "speed_pp"),
    Load("One stream", 16, 64, 1, "speed_tg"),
    Load("16 streams", 16, 32, 16, "speed_tg"),
]


def llama_speed(gguf: Path, load: Load, threads: int, flash: str) -> Record:
    sizes = ["-npp", load.prompt, "-ntg", load.answer, "-npl", load.streams, "-c", 4096]
    flags = ["-m", gguf, "-t", threads, "-fa", flash, "--output-format", "jsonl", *sizes]
    lines = llama("batched-bench", *flags).output.splitlines()
    return dict(json.loads(next(line for line in lines if line.startswith("{"))))


def limit_of(load: Load, shape: Workload, gguf: Path, machine: Record) -> float:
    """In tokens a second: the int8 peak for the needed operations, or for one stream the speed of reading."""
    if load.figure == "speed_pp":
        return float(machine["int8"] / (2 * (shape.block_weights + shape.attention_per_token(load.prompt))))
    if load.streams > 1:
        return float(machine["int8"] / (2 * (shape.block_weights + shape.head_weights)))
    return float(machine["memory"] / gguf.stat().st_size)  # every shape's head is its embedding


def compare(shape: Workload, model: Path, gguf: Path, width: str, repeats: int) -> dict[str, str]:
    machine = machine_limits()
    progress(f"  int8 peak {machine['int8'] / 1e9:.0f} Gop/s, reading {machine['memory'] / 1e9:.1f} GB/s")
    row, threads = {}, machine["threads"]
    for load in LOADS:
        ours, theirs = [], []
        for _ in range(repeats):
            ours.append(
                measure(BUILD / "engine_speed", model, width, load.prompt, load.answer, load.streams).json()
            )
            theirs += [llama_speed(gguf, load, threads, flash) for flash in ("on", "off")]
        best, peer = (max(run[load.figure] for run in runs) for runs in (ours, theirs))
        row[load.title] = f"{best:,.0f} / {peer:,.0f} = {best / peer:.2f}x"
        row[load.title] += f", {best / limit_of(load, shape, gguf, machine):.0%}"
        progress(f"  {width}, {load.title}: {row[load.title]}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench inference", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--widths", nargs="+", choices=list(GGUF_TYPES), default=list(GGUF_TYPES))
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    table = []
    for shape in options.shapes:
        progress(shape)
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            call_torch("save_model", folder=model, config=SHAPES[shape])
            f16 = export_f16(model, Path(folder))
            for width in options.widths:
                kind = GGUF_TYPES[width]
                gguf = quantize(f16, kind, "--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0")
                figures = compare(Workload(shape, SHAPES[shape]), model, gguf, width, options.repeats)
                table.append({"Shape": shape, "Weights": f"{width}, {kind}", **figures})
    print("Tokens a second, shoal / llama.cpp, and shoal's share of the limit:")
    print_table(table)


if __name__ == "__main__":
    main()
