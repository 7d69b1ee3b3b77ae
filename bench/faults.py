"""Seeded faults in a cluster's LoRA run with default saving: its error, and the steps redone.

The hosts are network namespaces, and the model is tiny, so a snapshot takes as long as a few steps.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.common import SHOAL, Record, print_table, progress, read_jsonl, train, write_token_rows
from bench.hosts import Host, Lan, Process
from bench.random_model import write_model

CONFIG = {
    "model_type": "llama",
    "vocab_size": 288,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_hidden_layers": 4,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
}
FAULTS = ["kill", "freeze", "partition", "stop", "outage"]
# The leader is too small for any layer, so it is never a replica.
LAYOUTS = {
    "stages": (3, ["--layer-split", "a=1,b=2,c=1"]),
    "replicas": (3, ["--mesh", "data=3"]),
    "replicated stages": (4, ["--mesh", "pipeline=2,data=2"]),
}


def steps_of(run: Path) -> list[Record]:
    return [line for line in read_jsonl(run / "metrics.jsonl") if "loss" in line]


def steps_done(run: Path) -> int:
    metrics = run / "metrics.jsonl"
    return metrics.read_bytes().count(b'"loss"') if metrics.exists() else 0


class Job:
    """With the losses that it has on one machine."""

    def __init__(self, folder: Path, steps: int, batch: int = 6) -> None:
        draw = random.Random(0)
        rows = (draw.choices(range(256), k=draw.randint(20, 60)) for _ in range(200))
        self.steps = steps
        data = write_token_rows(folder / "rows.jsonl", rows)
        self.words: list[object] = [write_model(folder / "model", CONFIG), "--data", data]
        self.words += ["--lora", 4, "--lora-dropout", 0.1, "--steps", steps, "--batch-size", batch]
        self.words += ["--lr", 3e-4, "--precision", "f32"]
        self.losses = [step["loss"] for step in train(folder / "alone", *self.words, "--threads", 1).steps]

    def lead(self, host: Host, run: Path, *flags: object) -> Process:
        return host.lead("train", *self.words, "--memory", "1MB", "--node-timeout", 3, "--out", run, *flags)

    def error_of(self, run: Path) -> float:
        return float(
            max(abs(step["loss"] - loss) for step, loss in zip(steps_of(run), self.losses, strict=True))
        )


class Saboteur:
    def __init__(self, lan: Lan, seed: int, nodes: int = 3) -> None:
        self.random = random.Random(seed)
        self.here, *self.hosts = lan.add("here", *"abcd"[:nodes])
        self.nodes = {host: host.lend("--memory", "200MB") for host in self.hosts}

    def harm(self, host: Host, kind: str) -> Callable[[], object]:
        """Returns what undoes it."""
        node = self.nodes[host]
        harm, undo = {
            "kill": (node.kill, lambda: host.lend("--memory", "200MB")),
            "stop": (node.child.terminate, lambda: host.lend("--memory", "200MB")),
            "freeze": (node.freeze, node.thaw),
            "partition": (host.unplug, host.plug),
        }[kind]
        harm()
        return undo

    def strike(self, job: Process, kind: str) -> None:
        """An outage takes every node, and gives some back."""
        if kind != "outage":
            victim = self.random.choice(self.hosts)
            self.harm(victim, kind)
            job.wait_for(
                lambda: f"lost {victim.name}" in job.log() or f"{victim.name} is leaving" in job.log()
            )
            return
        undoings = [self.harm(host, self.random.choice(FAULTS[:3])) for host in self.hosts]
        job.says("Waiting for a node")
        for undo in self.random.sample(undoings, self.random.randint(1, len(undoings))):
            undo()


@dataclass(frozen=True)
class Outcome:
    layout: str
    fault: str
    step: int  # at which it came
    redone: int
    error: float  # the largest, of a loss


def suffer(lan: Lan, job: Job, seed: int) -> Outcome:
    """Seeds 0 to 14 have each fault under each layout."""
    layout, fault = list(LAYOUTS)[seed % len(LAYOUTS)], FAULTS[seed % len(FAULTS)]
    nodes, placing = LAYOUTS[layout]
    saboteur, run = Saboteur(lan, seed, nodes), lan.folder / "run"
    leader = job.lead(saboteur.here, run, *placing)
    step = saboteur.random.randint(job.steps // 10, job.steps // 2)
    leader.wait_for(lambda: steps_done(run) >= step)
    saboteur.strike(leader, fault)
    return Outcome(layout, fault, step, leader.finish()["redone_steps"], job.error_of(run))


def restart_again_and_again(lan: Lan, job: Job, seconds: float) -> tuple[int, int, float]:
    """The restarts of the one node, the steps redone and the error."""
    here, host = lan.add("here", "a")
    node, run = host.lend(), lan.folder / "run"
    leader, restarts = job.lead(here, run), 0
    while leader.is_running():
        due = time.monotonic() + seconds
        while leader.is_running() and time.monotonic() < due:
            time.sleep(0.05)
        if leader.is_running():
            node.kill()
            node, restarts = host.lend(), restarts + 1
    return restarts, leader.finish()["redone_steps"], job.error_of(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--restart-seconds", type=float, default=15)
    parser.add_argument("--restart-steps", type=int, default=6000, help="0 skips that run")
    options = parser.parse_args()
    outcomes = []
    with tempfile.TemporaryDirectory() as name:
        job = Job(Path(name), options.steps)
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as folder, Lan(SHOAL, Path(folder)) as lan:
                outcomes.append(suffer(lan, job, seed))
            progress(f"{seed}: {outcomes[-1]}")
    groups = {layout: [each for each in outcomes if each.layout == layout] for layout in LAYOUTS} | {
        "all": outcomes
    }
    rows = [
        {
            "Layout": layout,
            "Faults": len(found),
            "Without loss": sum(each.redone == 0 for each in found),
            "Steps redone": f"{sum(each.redone for each in found) / len(found) / options.steps:.1%}",
            "In the worst run": f"{max(each.redone for each in found) / options.steps:.1%}",
            "Largest error": f"{max(each.error for each in found):.0e}",
        }
        for layout, found in groups.items()
        if found
    ]
    errors = [each.error for each in outcomes]
    if rows:
        print_table(rows)
    if options.restart_steps > 0:
        with tempfile.TemporaryDirectory() as name, Lan(SHOAL, Path(name)) as lan:
            long_job = Job(Path(name), options.restart_steps)
            restarts, redone, error = restart_again_and_again(lan, long_job, options.restart_seconds)
        print(f"With {restarts} restarts of its one node, {redone} of {long_job.steps} steps were redone.")
        errors.append(error)
    sys.exit(max(errors) > 1e-4)


if __name__ == "__main__":
    main()
