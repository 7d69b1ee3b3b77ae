"""A cluster at its limits.

links:    how well distant links are measured.
many:     8 to 32 nodes: the error of a run's losses, and the traffic of an idle server.
planning: the time that placing a large model on twenty machines takes.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

from bench import faults
from bench.common import SHARED_DATA, SHOAL, measure, print_table
from bench.device_check.inputs import write_tokenizer
from bench.hosts import Lan


def links() -> None:
    rows = []
    for megabits, round_trip in [(50, 0.02), (10, 0.1), (200, 0.01), (100, 0)]:
        with tempfile.TemporaryDirectory() as name, Lan(SHOAL, Path(name)) as lan:
            here, *hosts = lan.add("here", "a", "b", "c")
            for host in hosts:
                host.slow_down(f"{megabits}mbit")
                if round_trip > 0:
                    host.move_away(round_trip / 2)
                host.lend("--memory", "100MB")
            started = time.monotonic()
            nodes = here.start("nodes", "--peers", ",".join(host.address() for host in hosts)).finish()[
                "nodes"
            ]
            rates = sorted(node["link_bytes_per_second"] * 8e-6 for node in nodes)
            rows.append(
                {
                    "Three links of": f"{megabits} Mbit/s, {round_trip * 1e3:.0f} ms there and back",
                    "Measured": f"{rates[0]:.1f} to {rates[-1]:.1f} Mbit/s",
                    "Listing them": f"{time.monotonic() - started:.1f} s",
                }
            )
    print_table(rows)


def many() -> None:
    rows = []
    for count in (8, 16, 32):
        with tempfile.TemporaryDirectory() as name, Lan(SHOAL, Path(name)) as lan:
            folder = Path(name)
            job = faults.Job(folder, steps=10, batch=64)
            write_tokenizer(folder / "model")
            here, *hosts = lan.add("here", *(f"n{number}" for number in range(count)))
            for host in hosts:
                host.lend("--memory", "200MB")
            peers = ["--peers", ",".join(host.address() for host in hosts), "--node-timeout", 30]
            job.lead(here, folder / "run", "--mesh", f"data={count}", *peers).finish()
            served = ["--port", 0, "--memory", "1MB", "--mesh", f"pipeline=4,data={count // 4}", *peers]
            here.lead("serve", folder / "model", *served).ready()
            time.sleep(2)
            before = sum(host.traffic() for host in hosts)
            time.sleep(5)
            idle = (sum(host.traffic() for host in hosts) - before) / 5
            rows.append(
                {
                    "Nodes": count,
                    "Error of the losses": f"{job.error_of(folder / 'run'):.0e}",
                    "Idle traffic of each": f"{idle / count:,.0f} B/s",
                }
            )
    print_table(rows)


def planning() -> None:
    rows = []
    office = ["--cluster", "--topology", Path(__file__).parents[1] / "examples/topologies/office.toml"]
    for model, job in itertools.product(["Qwen3-30B-A3B", "Llama-3.1-70B-Instruct"], ["train", "serve"]):
        flags = ["--lora", 16, "--quantize", "int4"] if job == "train" else []
        started = time.monotonic()
        plan = measure(
            SHOAL, "plan", job, SHARED_DATA / f"configs/{model}.json", *flags, *office, "--json"
        ).json()
        rows.append(
            {"Job": f"{job} {model}", "Mesh": plan["mesh"], "Seconds": f"{time.monotonic() - started:.1f}"}
        )
    print_table(rows)


def main() -> None:
    parts = {"links": links, "many": many, "planning": planning}
    parser = argparse.ArgumentParser(prog="scripts/bench cluster_scale", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    for part in parser.parse_args().parts:
        parts[part]()


if __name__ == "__main__":
    main()
