"""`shoal serve` on the device beside the CPU, with several requests at once."""

import functools
import http
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.common import Record
from bench.device_check.agreement import F32_BOUND, judge, worst
from bench.device_check.host import Host
from bench.device_check.inputs import LLAMA, MIXTRAL, make_model, rounded, texts
from bench.device_check.job import CheckError, Job, Process
from bench.device_check.runner import FAIL, Check, Outcome
from bench.servers import COMPLETIONS, Server
from bench.tiny_configs import tiny_config

# More than a batch holds, with answers of unequal length, so that prompts join steps that decode.
MAX_BATCH = 4
REQUESTS = [(prompt, 12 + 4 * index) for index, prompt in enumerate(texts(6, 28))]


def start_server(job: Job, model: Path, *flags: object) -> Process:
    return job.shoal("serve", model, "--host", "127.0.0.1", "--port", 0, *flags)


def complete(server: Process, prompt: object, tokens: int, **more: object) -> Record:
    """A greedy answer of exactly so many tokens."""
    port = int(server.json()["url"].rpartition(":")[2])
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, **more}
    with Server(port, server.child.pid).ask(COMPLETIONS, body) as response:
        answer = json.load(response)
    if response.status != http.HTTPStatus.OK or answer["usage"]["completion_tokens"] != tokens:
        raise CheckError(f"the server answered {response.status}: {answer}")
    return dict(answer["choices"][0])


def answers(job: Job, model: Path, *flags: object) -> list[tuple[str, float]]:
    """Every token, with its log-probability."""
    small = ["--precision", "f32", "--max-batch", MAX_BATCH, "--cache-tokens", 2048, "--threads", 1]
    server = start_server(job, model, *small, *flags)
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        scored = list(pool.map(lambda each: complete(server, *each, logprobs=0)["logprobs"], REQUESTS))
    server.kill()
    return [pair for each in scored for pair in zip(each["tokens"], each["token_logprobs"], strict=True)]


def compare(host: Host, config: Record, mesh: str, is_int4: bool, job: Job) -> Outcome:
    model = make_model(job, config, reads_text=True)
    expected = answers(job, rounded(job, model) if is_int4 else model)
    found = answers(job, model, *host.flags(mesh), *(["--quantize", "int4"] if is_int4 else []))
    pairs = list(zip(found, expected, strict=True))
    if others := [index for index, (a, b) in enumerate(pairs) if a[0] != b[0]]:
        first = f"token {others[0]} is {found[others[0]]}, and on the CPU {expected[others[0]]}"
        return Outcome(FAIL, f"{len(others)} of {len(pairs)} tokens differ", first)
    return judge({"logprob": worst(abs(a[1] - b[1]) for a, b in pairs)}, {"logprob": F32_BOUND})


def checks(host: Host) -> list[Check]:
    def check(name: str, config: Record, mesh: str = "data=1", is_int4: bool = False) -> Check:
        return Check(
            f"serve/{name}",
            f"same tokens, {F32_BOUND:.0e}",
            functools.partial(compare, host, config, mesh, is_int4),
            host.tuned() if is_int4 else host.quick(),
            limit=240,
            why_skipped="needs 2 devices" if mesh != "data=1" and host.count < 2 else "",
        )

    return [
        check("int4", LLAMA, is_int4=True),
        check("dense", LLAMA),
        check("experts", MIXTRAL),
        check("recurrent", tiny_config("qwen3_5_text")),
        *(check(mesh, LLAMA, mesh) for mesh in ("model=2", "pipeline=2")),
    ]
