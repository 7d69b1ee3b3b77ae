"""A training step through XLA, beside the same model written in JAX and, on CUDA, transformers with SDPA.

Each side's time is the median of its steps after the second, on one device. The first includes compiling.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bench.common import (
    SHOAL,
    ProcessError,
    Record,
    call_torch,
    measure,
    print_table,
    progress,
    train,
    write_token_rows,
)
from bench.workloads import LLAMA32_1B, SMOLLM2_135M, Workload

# Dense bf16 operations a second, by the longest name that the device's has in it.
PEAKS = {"H100": 989e12, "H100 PCIe": 756e12, "H100 NVL": 835e12, "H200": 989e12, "A100": 312e12}


def peak_of(kind: str) -> float | None:
    known = [name for name in PEAKS if name in kind]
    return PEAKS[max(known, key=len)] if known else None


def time_shoal(config: Record, options: argparse.Namespace) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(config))
        draw = random.Random(0)
        rows = (draw.choices(range(config["vocab_size"]), k=options.length) for _ in range(options.batch))
        flags = {
            "--data": write_token_rows(folder / "rows.jsonl", rows),
            "--device": options.device,
            "--mesh": "data=1",
            "--precision": options.precision,
            "--batch-size": options.batch,
            "--micro-batch": options.batch,
            "--seq-len": options.length,
            "--steps": options.steps,
        }
        words = [word for pair in flags.items() for word in pair]
        run = train(folder / "run", folder / "config.json", "--from-scratch", *words)
        return [step["seconds"] for step in run.steps]


def time_peer(peer: str, config: Record, options: argparse.Namespace) -> list[float]:
    sizes = {name: getattr(options, name) for name in ("batch", "length", "precision", "steps")}
    if peer == "JAX":
        platform = {"JAX_PLATFORMS": options.device.removeprefix("xla-"), "XLA_CLIENT_MEM_FRACTION": "0.9"}
        done = measure(
            sys.executable, "-m", "bench.jax_peer", json.dumps({"config": config, **sizes}), env=platform
        )
    else:
        done = call_torch("cuda_step_seconds", config=config, **sizes)
    seconds: list[float] = done.json()
    return seconds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="xla-cpu", choices=["xla-cpu", "cuda", "tpu"])
    is_cpu = parser.parse_known_args()[0].device == "xla-cpu"
    parser.add_argument("--layers", type=int, default=8 if is_cpu else 16)
    parser.add_argument("--batch", type=int, default=4 if is_cpu else 8)
    parser.add_argument("--length", type=int, default=512 if is_cpu else 2048)
    parser.add_argument("--precision", default="f32" if is_cpu else "bf16", choices=["f32", "bf16"])
    parser.add_argument("--steps", type=int, default=7 if is_cpu else 22)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    title, shape = (
        ("SmolLM2-135M", SMOLLM2_135M) if options.device == "xla-cpu" else ("Llama-3.2-1B", LLAMA32_1B)
    )
    config = {**shape, "num_hidden_layers": options.layers, "max_position_embeddings": options.length}
    devices = measure(SHOAL, "devices", "--json").json()["devices"]
    kind = next(device.get("kind", "") for device in devices if device["name"] == options.device)
    print(f"{title}'s shape, {options.layers} layers, {options.batch} x {options.length} tokens, ", end="")
    print(f"{options.precision}, on {kind}", flush=True)

    timings = {"shoal": time_shoal(config, options)}
    peers = {"JAX": "jax"} | ({"transformers, SDPA": "transformers"} if options.device == "cuda" else {})
    for peer, package in peers.items():
        try:
            if find_spec(package):
                timings[peer] = time_peer(peer, config, options)
            else:
                print(f"{peer} is not timed: {package} is not installed")
        except ProcessError as error:
            print(f"{peer} failed: {error}")

    tokens = options.batch * options.length
    operations = tokens * Workload(title, config).operations_per_token(options.length)
    peak = peak_of(kind) if options.precision == "bf16" else None
    rows = []
    for engine, seconds in timings.items():
        progress(f"  {engine}: steps of {', '.join(f'{each:.3f}' for each in seconds)} s")
        step = statistics.median(seconds[2:])
        rows.append(
            {
                "Engine": engine,
                "First step": f"{seconds[0]:.1f} s",
                "Step": f"{step:.3f} s",
                "tok/s": f"{tokens / step:,.0f}",
                "shoal's time over it": f"{statistics.median(timings['shoal'][2:]) / step:.2f}",
                "TFLOP/s": f"{operations / step / 1e12:.3f}",
            }
            | ({"Of peak": f"{operations / step / peak:.0%}"} if peak else {})
        )
    print_table(rows)


if __name__ == "__main__":
    main()
