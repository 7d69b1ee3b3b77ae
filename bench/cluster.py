"""What a cluster gains and costs, on hosts in network namespaces that have one core each.

speed:  training beside a node at half a core, a very slow node and a very slow link; decoding on two stages.
merge:  --sync-every against synchronous f32 replicas: bytes on the wire, and validation loss.
notice: how long it takes to notice a node that is killed, frozen or cut off.
"""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.common import SHARED_DATA, SHOAL, measure, print_table, progress, read_jsonl, write_token_rows
from bench.hosts import Host, Lan, Process
from bench.small_gpt2 import write_model_and_rows

OWN_CORE, OTHER_CORE = (str(core) for core in (min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))))
PERIOD = 0.02
SELDOM = 0.25  # seconds between looks at a job, which take time from the cores that are being measured


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[Host, Host]]:
    with tempfile.TemporaryDirectory() as folder, Lan(SHOAL, Path(folder)) as lan:
        first, second = lan.add("first", "second")
        yield first, second


@contextlib.contextmanager
def held_to(node: Process, share: float) -> Iterator[None]:
    """Lets the process run for only this share of the time, in turns of about 20 ms.

    A loop of the lowest priority has the rest. A core that falls idle 50 times a second is slow to wake,
    above all a virtual one, and would leave the process well short of its share.
    """
    done = threading.Event()
    idler = subprocess.Popen(
        [
            "chrt",
            "--idle",
            "0",
            "taskset",
            "--cpu-list",
            OTHER_CORE,
            "sh",
            "-c",
            "while kill -0 $PPID; do :; done",
        ]
    )

    def throttle() -> None:
        os.sched_setaffinity(0, {int(OTHER_CORE)})
        started, spent = time.monotonic(), 0.0
        while share < 1 and not done.is_set():
            thawed, computed = time.monotonic(), node.cpu_seconds()
            time.sleep(PERIOD * share)
            node.freeze()
            awake = time.monotonic() - thawed
            # Sleeps and signals come late, so it pays for the time that it really had.
            time.sleep(max(0, started + (spent + awake) / share - time.monotonic()))
            spent += max(awake, node.cpu_seconds() - computed)
            node.thaw()

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        idler.kill()
        idler.wait()


def arrangement(job: Process) -> str:
    progress(job.log().partition("Training")[0])
    return job.log().partition("Cluster: ")[2].partition(",")[0] or "no cluster"


def training_speed(options: argparse.Namespace, share: float = 0, link: str = "") -> tuple[float, str]:
    """Tokens a second, and what was chosen. With a share of 0 there is no cluster."""
    with two_hosts() as (first, second), contextlib.ExitStack() as throttling:
        generator = random.Random(0)
        rows = write_token_rows(
            first.home / "rows.jsonl", (generator.choices(range(1000), k=options.length) for _ in range(48))
        )
        job = ["train", options.model, "--data", rows, "--lora", options.lora, "--out", first.home / "run"]
        job += ["--batch-size", 12, "--steps", 1000]
        if link:
            second.slow_down(link)
        if share:
            throttling.enter_context(held_to(second.lend(cores=OTHER_CORE), share))
        leader = (
            first.lead(*job, "--peers", second.address(), cores=OWN_CORE)
            if share
            else first.start(*job, cores=OWN_CORE)
        )
        metrics = first.home / "run" / "metrics.jsonl"
        leader.wait_for(lambda: metrics.exists() and metrics.read_text().count("\n") > options.steps, SELDOM)
        leader.kill()
        steps = read_jsonl(metrics)[1:]
        return statistics.median(step["tokens"] / step["seconds"] for step in steps), arrangement(leader)


def decoding_speed(options: argparse.Namespace, stages: int) -> tuple[float, str]:
    with two_hosts() as (first, second):
        job = ["run", options.model, "1, 2, 3, 4, 5,", "--raw", "--temperature", 0, "--max-tokens", 128]
        job += ["--speculate", "off"]
        if stages > 1:
            second.lend(cores=OTHER_CORE)
            leader = first.lead(*job, "--mesh", f"pipeline={stages}", cores=OWN_CORE)
        else:
            leader = first.start(*job, cores=OWN_CORE)
        leader.wait_for(lambda: not leader.is_running(), SELDOM)
        answer = leader.finish()
        return (len(answer["token_ids"]) - 1) / answer["decode_seconds"], arrangement(leader)


def speed(options: argparse.Namespace) -> None:
    cases: dict[str, Callable[[], tuple[float, str]]] = {
        "Training: one core": lambda: training_speed(options),
        "Training: and half a core": lambda: training_speed(options, 0.5),
        "Training: and a twentieth of a core": lambda: training_speed(options, 0.05),
        "Training: and a core behind 1 Mbit/s": lambda: training_speed(options, 1, "1mbit"),
        "Decoding: one core": lambda: decoding_speed(options, 1),
        "Decoding: two stages": lambda: decoding_speed(options, 2),
    }
    results: dict[str, list[tuple[float, str]]] = {title: [] for title in cases}
    for _ in range(options.repeats):
        for title, case in cases.items():
            results[title].append(case())
            progress(f"{title}: {results[title][-1]}")
    table = []
    for title, runs in results.items():
        (rate, chosen), (alone, _) = (
            max(each) for each in (runs, results[title.partition(":")[0] + ": one core"])
        )
        table.append(
            {"Case": title, "Chosen": chosen, "Tokens/s": f"{rate:.0f}", "Ratio": f"{rate / alone:.2f}"}
        )
    print_table(table)


def merged_run(options: argparse.Namespace, sync_every: int) -> tuple[int, float]:
    """The bytes that crossed the wire while training, saving included, and the final validation loss."""
    progress(f"--sync-every {sync_every}")
    with two_hosts() as (first, second):
        second.lend(cores=OTHER_CORE)
        write_model_and_rows(
            options.tuned_model, options.layers, options.data, options.tuning_length, first.home
        )
        job = ["train", first.home / "model", "--data", first.home / "rows", "--lora", options.lora]
        job += ["--steps", options.tuning_steps, "--batch-size", options.batch_size]
        job += ["--eval-every", 0, "--sync-every", sync_every]
        leader = first.lead(*job, "--mesh", "data=2", "--out", first.home / "run", cores=OWN_CORE)
        leader.says("Training ")
        before = second.traffic()
        leader.child.wait()
        loss = leader.finish()["valid_loss"]
        return second.traffic() - before, loss


def merge(options: argparse.Namespace) -> None:
    runs = {every: merged_run(options, every) for every in (0, options.sync_every)}
    all_bytes, best_loss = runs[0]
    print_table(
        [
            {
                "Replicas": f"--sync-every {every}" if every else "synchronous",
                "Bytes": f"{moved / 1e6:,.1f} MB",
                "Fewer by": f"{all_bytes / moved:.0f}x",
                "Validation loss": f"{loss:.4f} ({loss / best_loss - 1:+.1%})",
            }
            for every, (moved, loss) in runs.items()
        ]
    )


def notice(options: argparse.Namespace) -> None:
    table = []
    for fault in ("killed", "frozen", "cut off"):
        with two_hosts() as (first, second):
            node = second.lend()
            server = first.lead("serve", options.tuned_model, "--mesh", "pipeline=2", "--port", 0)
            server.ready()
            started = time.monotonic()
            {"killed": node.kill, "frozen": node.freeze, "cut off": second.unplug}[fault]()
            server.says("lost second")
            table.append({"Node": fault, "Noticed after": f"{time.monotonic() - started:.1f} s"})
    print_table(table)


def main() -> None:
    parts = {"speed": speed, "merge": merge, "notice": notice}
    parser = argparse.ArgumentParser(prog="scripts/bench cluster", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for speed")
    parser.add_argument("--lora", type=int, default=16, help="0 trains every weight")
    parser.add_argument("--length", type=int, default=64, help="of an example")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--tuned-model", default="distilbert/distilgpt2", help="a GPT-2, for merge and notice"
    )
    parser.add_argument("--layers", type=int, default=3, help="how many of its layers merge keeps")
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "wikisql")
    parser.add_argument("--tuning-steps", type=int, default=200)
    parser.add_argument("--tuning-length", type=int, default=32, help="the most tokens of an example")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--sync-every", type=int, default=50)
    options = parser.parse_args()
    for model in (options.model, options.tuned_model):
        measure(SHOAL, "run", model, "a", "--raw", "--max-tokens", 1)  # the hosts cannot download it
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
