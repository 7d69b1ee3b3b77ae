"""The aims of speed, which are an H100's. A CPU gets a small model, only to show that the timing works."""

import functools
import json
import random
import statistics
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from bench import random_model
from bench.common import megabytes
from bench.device_check.agreement import steps_of
from bench.device_check.host import Host
from bench.device_check.inputs import write_tokenizer
from bench.device_check.job import CheckError, Job
from bench.device_check.runner import MISSED, PASS, SKIPPED, Check, Outcome
from bench.device_check.serving import complete, start_server
from bench.workloads import LLAMA32_1B, SMOLLM2_135M, Workload
from bench.xla import peak_of

OF_PEAK, OF_LORA, OF_TRANSFORMERS = 0.45, 0.7, 2
LORA = ["--lora", 16]
QLORA = [*LORA, "--quantize", "int4"]
WARM_STEPS, PROMPT_TOKENS, TIMED_ANSWERS = 3, 32, 3
# Tuning a program, or serving the model, takes this much of a card.
COMPILING_SHARE, COMPILING_BYTES = 0.1, 6e9
WRITING = threading.Lock()


@dataclass(frozen=True)
class Sizes:
    model: Workload
    precision: str
    batch: int
    length: int
    steps: int
    answer_tokens: int


FULL = Sizes(Workload("Llama-3.2-1B", LLAMA32_1B), "bf16", 8, 2048, 10, 128)
SMALL = Sizes(Workload("SmolLM2-135M", SMOLLM2_135M | {"vocab_size": 4096}).cut_to(2), "f32", 2, 128, 4, 32)


def sizes_for(host: Host) -> Sizes:
    return SMALL if host.is_cpu else FULL


def model_folder(host: Host) -> Path:
    folder, config = host.scratch / "timed-model", sizes_for(host).model.config
    with WRITING:
        if not folder.exists():
            write_tokenizer(random_model.write_model(folder, config), config["vocab_size"])
    return folder


def training(host: Host, job: Job) -> list[object]:
    """It has no end: the checkpoint at the end of a run would take longer than the steps."""
    sizes = sizes_for(host)
    rows = random_model.write_rows(
        job.folder / "rows.jsonl", sizes.model.config, [sizes.length] * 8 * sizes.batch
    )
    shape = ["--batch-size", sizes.batch, "--seq-len", sizes.length, "--precision", sizes.precision]
    return ["train", model_folder(host), "--data", rows, *shape, "--steps", 100_000, *host.flags()]


def training_rate(host: Host, job: Job, *flags: object) -> float:
    """Tokens a second by the clock, since a step's own `seconds` leaves out what overlaps with it."""
    sizes, out = sizes_for(host), job.folder / f"run-{len(job.processes)}"
    run = job.shoal(*training(host, job), *flags, "--out", out)
    run.wait_for(lambda: len(steps_of(out)) >= WARM_STEPS)
    started, first = time.monotonic(), len(steps_of(out))
    run.wait_for(lambda: len(steps_of(out)) >= first + sizes.steps)
    seconds, steps = time.monotonic() - started, steps_of(out)
    run.kill()
    run.wait_for(lambda: run.status() is not None)
    if any(step["loss"] is None or step["grad_norm"] is None for step in steps):
        raise CheckError("a step is not finite")
    return float(sum(step["tokens"] for step in steps[first:]) / seconds)


def prompts_for(host: Host) -> list[list[int]]:
    """The first is not timed."""
    draw, vocabulary = random.Random(0), range(sizes_for(host).model.config["vocab_size"])
    return [draw.choices(vocabulary, k=PROMPT_TOKENS) for _ in range(1 + TIMED_ANSWERS)]


def stream_seconds(host: Host, job: Job) -> list[float]:
    """Without guesses, which a random model's repetitions would flatter."""
    sizes = sizes_for(host)
    flags = ["--precision", sizes.precision, "--speculate", "off", "--context", 2048, "--cache-tokens", 8192]
    server = start_server(job, model_folder(host), *flags, *host.flags())
    seconds = []
    for prompt in prompts_for(host):
        started = time.perf_counter()
        complete(server, prompt, sizes.answer_tokens)
        seconds.append(time.perf_counter() - started)
    server.kill()
    server.wait_for(lambda: server.status() is not None)
    return seconds


def compile_step(host: Host, flags: Sequence[object], job: Job) -> Outcome:
    """A plan allocates no weights, and is told of the whole card so that it chooses as the timed run will."""
    whole_card = ["--memory", f"{host.free_bytes // 10**6}MB"] if host.free_bytes else []
    plan = job.shoal("plan", *training(host, job), *flags, *whole_card, "--compile").finish().json()
    return Outcome(PASS, f"needs {megabytes(plan['peak_bytes'])}")


def compile_stream(host: Host, job: Job) -> Outcome:
    return Outcome(PASS, f"first answer in {stream_seconds(host, job)[0]:.0f} s")


def against(aim: float, figure: float, text: str) -> Outcome:
    return Outcome(PASS if figure >= aim else MISSED, text)


def time_step(host: Host, job: Job) -> Outcome:
    sizes, rate, peak = sizes_for(host), training_rate(host, job), peak_of(host.kind)
    if peak is None:
        return Outcome(SKIPPED, f"{rate:,.0f} tok/s", "its peak is unknown")
    share = rate * sizes.model.operations_per_token(sizes.length) / peak
    return against(OF_PEAK, share, f"{share:.1%}, {rate:,.0f} tok/s")


def time_qlora(host: Host, job: Job) -> Outcome:
    lora, qlora = training_rate(host, job, *LORA), training_rate(host, job, *QLORA)
    return against(OF_LORA, qlora / lora, f"{qlora / lora:.2f}x, {qlora:,.0f} tok/s")


def time_stream(host: Host, job: Job) -> Outcome:
    """Both sides are timed from the prompt to the last token."""
    sizes = sizes_for(host)
    ours = statistics.median(stream_seconds(host, job)[1:])
    rate = f"{sizes.answer_tokens / ours:,.0f} tok/s"
    if host.device == "tpu" or not (find_spec("torch") and find_spec("transformers")):
        return Outcome(SKIPPED, rate, "no transformers for it")
    asked = {"folder": str(model_folder(host)), "device": "cpu" if host.is_cpu else "cuda"}
    more = {"dtype": sizes.precision, "prompts": prompts_for(host), "tokens": sizes.answer_tokens}
    peer = job.start(sys.executable, "-m", "bench.torch_peer", "stream_seconds", json.dumps(asked | more))
    peer.wait_for(lambda: peer.status() is not None)
    if peer.status():
        # As with a PyTorch that is built for CPUs, which is no fault of shoal's.
        print(peer.failure(), flush=True)
        return Outcome(SKIPPED, rate, "transformers failed")
    ratio = statistics.median(json.loads(peer.output())[1:]) / ours
    return against(OF_TRANSFORMERS, ratio, f"{ratio:.2f}x, {rate}")


def preparations(host: Host) -> list[Check]:
    """Compiling the timed programs takes minutes, so a large card does it beside the untimed checks."""
    has_room = host.is_cpu or (host.free_bytes or 0) * COMPILING_SHARE >= COMPILING_BYTES
    if host.workers == 1 or not has_room:
        return []
    steps: dict[str, Sequence[object]] = {"step": [], "lora": LORA, "qlora": QLORA}
    runs = {name: functools.partial(compile_step, host, flags) for name, flags in steps.items()}
    runs["stream"] = functools.partial(compile_stream, host)
    return [
        Check(f"compile/{name}", "", run, host.tuned(COMPILING_SHARE), limit=300)
        for name, run in runs.items()
    ]


def checks(host: Host) -> list[Check]:
    aims = [
        ("step", f"{OF_PEAK:.0%} of peak", time_step, 35),
        ("qlora", f"{OF_LORA}x LoRA", time_qlora, 55),
        ("stream", f"{OF_TRANSFORMERS}x transformers", time_stream, 55),
    ]
    slower = 1 if preparations(host) else 2
    return [
        Check(
            f"speed/{name}",
            aim,
            functools.partial(run, host),
            host.alone(),
            limit=240,
            reserve=slower * reserve,
        )
        for name, aim, run, reserve in aims
    ]
