"""Two launched ranks of one core each: on one host, between hosts over TLS, and with --trusted-network.

The hosts are network namespaces, so no wire limits them: the figures are what each transport costs the CPU.
"""

import argparse
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import hosts
from bench.common import BUILD, SHOAL, Record, call_torch, print_table, progress, read_jsonl, write_token_rows
from bench.workloads import SMOLLM2_135M

# The number of hosts, and the flags.
TRANSPORTS = {
    "one host": (1, []),
    "two hosts, TLS": (2, []),
    "two hosts, --trusted-network": (2, ["--trusted-network"]),
}


@contextmanager
def leader(program: Path, transport: str, *arguments: object) -> Iterator[hosts.Process]:
    count, flags = TRANSPORTS[transport]
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, hosts.Lan(program, Path(folder)) as lan:
        places = lan.add(*"ab"[:count])
        launch = {"WORLD_SIZE": "2", "MASTER_ADDR": places[0].address(), "MASTER_PORT": "29500"}
        ranks = [
            places[rank].start(*arguments, *flags, cores=str(cores[rank]), env={**launch, "RANK": str(-rank)})
            for rank in (0, -1)
        ]
        yield ranks[0]


def time_link(transport: str) -> Record:
    with leader(BUILD / "rank_traffic", transport) as rank:
        figures: Record = rank.finish()
    return figures


def time_step(transport: str, steps: int, *arguments: object) -> float:
    """The best of so many, after one that warms up."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.jsonl")
        with leader(SHOAL, transport, "train", *arguments, "--steps", steps + 100, "--out", folder) as rank:
            rank.wait_for(lambda: metrics.exists() and metrics.read_text().count("\n") > steps, pause=0.2)
        return min(float(line["seconds"]) for line in read_jsonl(metrics)[1:])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench transports", description=__doc__)
    parser.add_argument("--steps", type=int, default=3, help="that are timed; the best counts")
    parser.add_argument("--seq-len", type=int, default=256, help="of each rank's one row")
    parser.add_argument("--layers", type=int, default=30, help="fewer, for a quick look")
    options = parser.parse_args()
    if not hosts.are_possible():
        sys.exit("network namespaces cannot be made here")

    generator = random.Random(0)
    rows = [generator.choices(range(49152), k=options.seq_len) for _ in range(16)]
    table = []
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model"), write_token_rows(Path(folder, "rows.jsonl"), rows)
        call_torch("save_model", folder=model, config={**SMOLLM2_135M, "num_hidden_layers": options.layers})
        job = [model, "--data", data, "--batch-size", 2, "--seq-len", options.seq_len, "--lr", 1e-4]
        job += ["--mesh", "fsdp=2", "--precision", "f32"]
        for transport in TRANSPORTS:
            progress(transport)
            link = time_link(transport)
            table.append(
                {
                    "Ranks on": transport,
                    "Each way at once": f"{link['bytes_per_second'] / 1e9:.2f} GB/s",
                    "Round trip": f"{link['round_trip_seconds'] * 1e6:.0f} µs",
                    "Step": f"{time_step(transport, options.steps, *job):.2f} s",
                }
            )
    print_table(table)


if __name__ == "__main__":
    main()
