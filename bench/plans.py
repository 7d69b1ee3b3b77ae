"""`shoal plan` beside what then happens. Fails unless memory is within 10% and speed within 25%.

Each plan calibrates afresh, since a shared machine's speed drifts. Speeds leave out the first step.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from bench.common import ROOT, SHARED_DATA, SHOAL, Record, measure, megabytes, print_table, progress, train
from bench.random_model import write_model, write_rows
from bench.workloads import LLAMA_8B, QWEN3_06B, SMOLLM2_135M

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = {**SMOLLM2_135M, "num_hidden_layers": 8}
EXPERTS = ROOT / "recipes" / "moe-small.toml"


@dataclass(frozen=True)
class Job:
    title: str
    model: Record | str  # a config to fill with random weights, or arguments that name a model
    flags: str
    batch: int = 2
    length: int = 256  # of random rows; 0 for WikiSQL's
    steps: int = 3


TRAINING = [
    Job("SmolLM2, 8 layers", SHORT, "--precision f32"),
    Job("SmolLM2, 8 layers", SHORT, "--optimizer lean --precision bf16"),
    Job("SmolLM2", SMOLLM2_135M, "--lora 16 --precision bf16"),
    Job("SmolLM2", SMOLLM2_135M, "--lora 16 --precision f32 --memory 650MB", batch=1, length=512),
    Job("Qwen3-0.6B, 4 layers", {**QWEN3_06B, "num_hidden_layers": 4}, "--lora 8 --quantize int8", batch=1),
    Job(
        "Llama-8B, 1 layer",
        {**LLAMA_8B, "num_hidden_layers": 1, "vocab_size": 8000},
        "--lora 16 --quantize int4",
        batch=1,
    ),
    Job(
        "SmolLM2, 3 layers",
        {**SHORT, "num_hidden_layers": 3, "vocab_size": 2000},
        "--lora 8 --recompute full --offload all",
        batch=1,
        length=4096,
    ),
    Job("8 experts", f"--recipe {EXPERTS}", "--pack off"),
    Job("distilgpt2, WikiSQL", "distilbert/distilgpt2", "--lora 8", batch=4, length=0, steps=5),
    Job("SmolLM2, 8 layers", SHORT, "--mesh fsdp=2"),
    Job("SmolLM2, 8 layers", SHORT, "--mesh pipeline=2", batch=4, length=128),
]
SERVING = ["--cache-tokens 1024", "--cache-tokens 1024 --quantize int8"]


@dataclass(frozen=True)
class Outcome:
    peak_bytes: int
    tokens_per_second: float


def planned(*arguments: object) -> Outcome:
    plan = measure(SHOAL, "plan", *arguments, "--calibrate", "--json").json()
    return Outcome(plan.get("process_bytes", plan["peak_bytes"]), plan["tokens_per_second"])


def training(job: Job, folder: Path) -> tuple[Outcome, Outcome]:
    model = (
        job.model.split() if isinstance(job.model, str) else [str(write_model(folder / "model", job.model))]
    )
    data = SHARED_DATA / "wikisql" / "train.jsonl"
    if job.length:
        data = write_rows(folder / "rows.jsonl", {"vocab_size": 2000}, [job.length] * job.batch * job.steps)
    sizes = ["--batch-size", job.batch, "--steps", job.steps, "--seq-len", job.length or 512]
    arguments = [*model, "--data", data, *sizes, *job.flags.split()]
    plan = planned("train", *arguments)
    run = train(folder / "run", *arguments)
    tokens, seconds = (sum(step[key] for step in run.steps[1:]) for key in ("tokens", "seconds"))
    return plan, Outcome(run.peak_bytes, tokens / seconds)


def completion_rate(url: str, prompt: list[int], tokens: int) -> float:
    body = {"model": REAL_MODEL, "prompt": prompt, "max_tokens": tokens, "logit_bias": {"0": -100, "2": -100}}
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    started = time.perf_counter()
    with urllib.request.urlopen(request) as reply:
        return float(json.load(reply)["usage"]["completion_tokens"] / (time.perf_counter() - started))


def serving(flags: str) -> tuple[Outcome, Outcome]:
    plan = planned("serve", REAL_MODEL, *flags.split())
    command = [str(SHOAL), "serve", REAL_MODEL, *flags.split(), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = json.loads(server.stdout.readline() if server.stdout else "")["url"]
            prompt = list(range(100, 1100))
            completion_rate(url, prompt, 1)  # fills the cache, and leaves the next prompt in it
            rate = completion_rate(url, prompt[:193], 128)
        finally:
            os.kill(server.pid, signal.SIGTERM)
            usage = os.wait4(server.pid, 0)[2]
    return plan, Outcome(usage.ru_maxrss * 1024, rate)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench plans", description=__doc__)
    parser.add_argument("jobs", type=int, nargs="*", help="their numbers; all by default")
    options = parser.parse_args()
    jobs: list[Job | str] = [*TRAINING, *SERVING]
    table, passed = [], True
    for number in options.jobs or range(1, len(jobs) + 1):
        job = jobs[number - 1]
        if isinstance(job, str):
            name, (plan, real) = f"serve SmolLM2: `{job}`", serving(job)
        else:
            name = f"{job.title}, {job.batch} x {job.length or 'rows'}: `{job.flags}`"
            with tempfile.TemporaryDirectory() as folder:
                plan, real = training(job, Path(folder))
        memory, speed = (
            plan.peak_bytes / real.peak_bytes - 1,
            plan.tokens_per_second / real.tokens_per_second - 1,
        )
        progress(f"{number}. {name}: memory {memory:+.1%}, speed {speed:+.0%}")
        passed &= abs(memory) <= 0.1 and abs(speed) <= 0.25
        table.append(
            {
                "Job": name,
                "Peak RSS": megabytes(real.peak_bytes),
                "Planned": f"{memory:+.1%}",
                "Tokens/s": f"{real.tokens_per_second:,.0f}",
                "Predicted": f"{speed:+.0%}",
            }
        )
    print_table(table)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
