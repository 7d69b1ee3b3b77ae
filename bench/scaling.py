"""Two ranks of one core each against one rank of one core and against PyTorch's DDP; memory under fsdp=4.

Each job takes a step of a few tokens, which touches its weights and optimiser state, and then the timed ones.
"""

import argparse
import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.common import ROOT, SHOAL, call_torch, megabytes, print_table, progress, write_token_rows
from bench.speed import Peer
from bench.workloads import SMOLLM2_135M

WARM_UP_TOKENS = 8


@dataclass(frozen=True)
class Job:
    title: str
    mesh: str
    cores: int = 2
    processes: int = 1


JOBS = {
    "one": Job("one rank", "data=1", cores=1),
    "data": Job("data=2", "data=2"),
    "fsdp": Job("fsdp=2", "fsdp=2"),
    "pipeline": Job("pipeline=2", "pipeline=2"),
    "processes": Job("data=2, two processes", "data=2", processes=2),
}
PARTS = [*JOBS, "ddp", "memory"]


@contextmanager
def ranks(
    command: Sequence[object], count: int, env: dict[str, str]
) -> Iterator[list[subprocess.Popen[str]]]:
    """So many processes, told of each other as a launcher would. They are killed on the way out."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {
        **os.environ,
        **env,
        "SHOAL_CLUSTER_KEY": f"shoal-{secrets.token_hex(24)}",
        "WORLD_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }
    words = [str(word) for word in command]
    with ExitStack() as stack:
        children = []
        for rank in range(count):
            own = {**env, "RANK": str(rank)}
            child = subprocess.Popen(words, cwd=ROOT, env=own, stdout=subprocess.PIPE, text=True)
            children.append(stack.enter_context(child))
        for child in children:
            stack.callback(child.kill)
        yield children


@contextmanager
def trained(
    job: Job, model: Path, flags: Sequence[object], steps: int
) -> Iterator[tuple[list[float], list[int]]]:
    """The seconds of each step and the process ids, while the job takes one more."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "run", "metrics.jsonl")
        command = [SHOAL, "train", model, *flags, "--out", metrics.parent, "--mesh", job.mesh, "--no-shuffle"]
        command += [
            "--steps",
            steps + 100,
            "--save-minutes",
            0,
            "--threads",
            max(1, job.cores // job.processes),
        ]
        with ranks(command, job.processes, {}) as children:
            while not metrics.exists() or metrics.read_text().count("\n") < steps:
                if any(child.poll() is not None for child in children):
                    sys.exit(f"{job.title} did not finish")
                time.sleep(0.2)
            lines = metrics.read_text().splitlines()[:steps]
            yield [json.loads(line)["seconds"] for line in lines], [child.pid for child in children]


def time_ddp(model: Path, data: Path, batch: int, micro_batch: int) -> tuple[str, float]:
    peer, timings = Peer(threads=1), {}
    for dtype in peer.dtypes:
        arguments = {
            "folder": model,
            "data": data,
            "batch": batch,
            "dtype": dtype,
            "micro_batch": micro_batch,
        }
        command = [
            sys.executable,
            "-m",
            "bench.torch_peer",
            "ddp_seconds",
            json.dumps(arguments, default=str),
        ]
        with ranks(command, 2, peer.env) as children:
            seconds = json.loads(children[0].communicate()[0])
        timings[f"PyTorch DDP ({dtype}, micro-batch {micro_batch})"] = min(seconds[1:])
    return min(timings.items(), key=lambda timing: timing[1])


def own_bytes(process: int) -> int:
    """What a process holds now, without the files that it has mapped."""
    fields = dict(line.split(":") for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) * 1024


def compare_memory(model: Path, data: Path) -> None:
    """With rows so short that weights, gradients and optimiser state are nearly all there is."""
    flags = ["--data", data, "--batch-size", 4, "--seq-len", WARM_UP_TOKENS]
    largest = {}
    for job in (JOBS["one"], Job("fsdp=4, four processes", "fsdp=4", processes=4)):
        with trained(job, model, flags, 3) as (_, processes):
            largest[job.title] = max(map(own_bytes, processes))
    print_table(
        [
            {"Job": title, "Largest rank": megabytes(size), "Share": f"{size / largest['one rank']:.3f}"}
            for title, size in largest.items()
        ]
    )


def print_speeds(seconds: dict[str, float], tokens: int) -> None:
    peers = [taken for title, taken in seconds.items() if title.startswith("PyTorch")]
    print_table(
        [
            {
                "Job": title,
                "Step": f"{taken:.1f} s",
                "Tokens/s": f"{tokens / taken:,.0f}",
                "To one rank": f"{seconds['one rank'] / taken:.2f}x" if "one rank" in seconds else "",
                "To DDP": f"{peers[0] / taken:.2f}x" if peers else "",
            }
            for title, taken in seconds.items()
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench scaling", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--steps", type=int, default=2, help="that are timed; the best counts")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--layers", type=int, default=30, help="fewer, for a quick look")
    parser.add_argument("--ddp-micro-batches", type=int, nargs="+", default=[1, 4], help="the best counts")
    options = parser.parse_args()
    if options.steps < 1 or options.batch_size % 2 or not set(options.parts) <= set(PARTS):
        parser.error(f"there must be a step and an even batch, and the parts are {', '.join(PARTS)}")

    generator, batch = random.Random(0), options.batch_size
    lengths = [WARM_UP_TOKENS] * batch + [options.seq_len] * batch * options.steps
    rows = [generator.choices(range(49152), k=length) for length in lengths]
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model"), write_token_rows(Path(folder, "rows.jsonl"), rows)
        call_torch("save_model", folder=model, config={**SMOLLM2_135M, "num_hidden_layers": options.layers})
        # shoal picks its micro-batch by the mean length, so it gets many more rows, which it never reaches.
        longer = write_token_rows(Path(folder, "longer.jsonl"), rows + rows[batch:] * 50)
        flags = ["--data", longer, "--batch-size", batch, "--seq-len", options.seq_len, "--lr", 1e-4]
        seconds = {}
        for job in (JOBS[name] for name in options.parts if name in JOBS):
            with trained(job, model, flags, options.steps + 1) as (steps, _):
                seconds[job.title] = min(steps[1:])
            progress(f"{job.title}: steps of {', '.join(f'{each:.2f}' for each in steps)} s")
        if "ddp" in options.parts:
            timings = [time_ddp(model, data, batch, size) for size in options.ddp_micro_batches]
            seconds.update([min(timings, key=lambda timing: timing[1])])
        if seconds:
            print_speeds(seconds, batch * options.seq_len)
        if "memory" in options.parts:
            compare_memory(model, data)


if __name__ == "__main__":
    main()
