"""Trains tiny models on the cpu backend and on one of XLA's devices, and fails if the runs disagree.

It needs only Python's standard library, so that it runs wherever the bundle is copied.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from bench.common import SHOAL, Record, measure, print_table, progress, train, write_token_rows

DECODER = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "num_hidden_layers": 2,
}
EXPERTS = {**DECODER, "num_local_experts": 8, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.01}
FAMILIES: dict[str, Record] = {
    "gpt2": {"n_embd": 128, "n_layer": 2, "n_head": 2},
    "llama": DECODER,
    "mistral": {**DECODER, "sliding_window": 48},
    "qwen2": DECODER,
    "qwen3": DECODER,
    "mixtral": EXPERTS,
    "qwen3_moe": {**EXPERTS, "moe_intermediate_size": 64},
}
# Of the loss and the gradient's norm, relative to the cpu backend's.
BOUNDS = {"f32": (1e-4, 1e-4), "bf16": (0.02, 0.05)}
VOCABULARY = 300


def cases(devices: int) -> list[tuple[str, str, str]]:
    """Family, precision and mesh."""
    found = [(family, "f32", "data=1") for family in FAMILIES]
    found += [(family, "bf16", "data=1") for family in ("llama", "mistral", "mixtral")]
    if devices >= 2:
        found += [("llama", "f32", f"{axis}=2") for axis in ("data", "fsdp", "seq", "model")]
        found += [("mixtral", "f32", "expert=2")]
    if devices >= 8:
        found += [("llama", "f32", "data=8"), ("llama", "f32", "data=2,fsdp=2,model=2")]
        found += [("mixtral", "f32", "data=2,expert=4")]
    return found


def compare(device: str, family: str, precision: str, mesh: str) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = {
            "model_type": family,
            "vocab_size": VOCABULARY,
            "initializer_range": 0.05,
            **FAMILIES[family],
        }
        (folder / "config.json").write_text(json.dumps(config))
        draw = random.Random(0)
        rows = [draw.choices(range(VOCABULARY), k=draw.randint(70, 120)) for _ in range(8)]
        flags = [
            folder / "config.json",
            "--from-scratch",
            "--data",
            write_token_rows(folder / "rows.jsonl", rows),
        ]
        job = [*flags, "--precision", precision, "--steps", 5, "--batch-size", 8, "--micro-batch", 8]
        expected = train(folder / "cpu", *job).steps
        found = train(folder / "xla", *job, "--device", device, "--mesh", mesh).steps
    pairs = list(zip(found, expected, strict=True))
    return [max(abs(a[key] / b[key] - 1) for a, b in pairs) for key in ("loss", "grad_norm")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="xla-cpu", choices=["xla-cpu", "cuda", "tpu"])
    device = parser.parse_args().device
    listed = next(
        each for each in measure(SHOAL, "devices", "--json").json()["devices"] if each["name"] == device
    )
    if not listed["available"]:
        sys.exit(listed["reason"])
    rows = []
    for family, precision, mesh in cases(8 if device == "xla-cpu" else listed["count"]):
        progress(f"{family}, {precision}, {mesh}")
        loss, norm = misses = compare(device, family, precision, mesh)
        agrees = all(miss <= bound for miss, bound in zip(misses, BOUNDS[precision], strict=True))
        rows.append(
            {"Family": family, "Precision": precision, "Mesh": mesh}
            | {"Loss": f"{loss:.0e}", "Gradient norm": f"{norm:.0e}", "Agrees": "yes" if agrees else "NO"}
        )
    print_table(rows)
    sys.exit(any(row["Agrees"] != "yes" for row in rows))


if __name__ == "__main__":
    main()
