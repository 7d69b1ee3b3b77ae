"""Time and peak RSS at ten times the batch, the data or the requests.

The model is tiny, so that what surrounds its arithmetic is most of the cost. Times are from command start to
exit; for `serve`, whose requests are all sent before any answer is read, from the first to the last.
"""

import argparse
import contextlib
import dataclasses
import http.client
import json
import os
import random
import resource
import string
import subprocess
import tempfile
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path

from bench.common import SHOAL, Finished, ProcessError, Record, measure, megabytes, print_table, progress
from bench.random_model import write_model

TOKENS = ["<end>", *string.printable]
TINY_MODEL = {
    "model_type": "llama",
    "vocab_size": len(TOKENS),
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
}
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
ANSWER_TOKENS = 16


def write_tiny_model(folder: Path) -> Path:
    """Each character is a token."""
    write_model(folder, TINY_MODEL)
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<end>", "chat_template": TEMPLATE})
    )
    return folder


def chat(number: int) -> list[Record]:
    generator = random.Random(number)
    return [
        {"role": role, "content": generator.randbytes(generator.randint(4, 16)).hex()}
        for role in ["user", "assistant"]
    ]


class Jobs:
    def __init__(self, folder: Path, threads: int) -> None:
        self.folder = folder
        self.model = [write_tiny_model(folder / "model"), "--threads", threads]

    def on_rows(self, command: str, rows: int, *flags: object) -> Finished:
        data = self.folder / f"{rows}.jsonl"
        if not data.exists():
            with data.open("w") as file:
                file.writelines(json.dumps({"messages": chat(row)}) + "\n" for row in range(rows))
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            out = ["--out", Path(scratch, "out")] if command in {"train", "generate"} else []
            # A child's peak starts from its parent's, and GNU time is smaller than Python.
            peak = Path(scratch, "peak")
            words = [SHOAL, command, *self.model, "--data", data, *flags, *out]
            finished = measure("time", "--format", "%M", "--output", peak, *words)
            return dataclasses.replace(finished, peak_bytes=int(peak.read_text()) * 1024)

    def generate(self, requests: int, *flags: object) -> Finished:
        return self.on_rows("generate", requests, "--max-tokens", ANSWER_TOKENS, *flags)

    def serve(self, requests: int) -> Finished:
        command = [
            SHOAL,
            "serve",
            *self.model,
            "--name",
            "tiny",
            "--port",
            0,
            "--max-queue",
            requests,
            "--json",
        ]
        with subprocess.Popen(
            [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            try:
                seconds = ask_at_once(
                    json.loads(server.stdout.readline() if server.stdout else "")["url"], requests
                )
                memory = Path(f"/proc/{server.pid}/status").read_text()
            finally:
                server.terminate()
            _, status, usage = os.wait4(server.pid, 0)
            server.returncode = os.waitstatus_to_exitcode(status)
        peak = int(memory.partition("VmHWM:")[2].split()[0]) * 1024
        return Finished("", seconds, peak, usage.ru_utime + usage.ru_stime)


def ask_at_once(url: str, requests: int) -> float:
    """The seconds until all are answered."""
    address, started = urllib.parse.urlsplit(url).netloc, time.monotonic()
    with contextlib.ExitStack() as stack:
        links = [
            stack.enter_context(contextlib.closing(http.client.HTTPConnection(address)))
            for _ in range(requests)
        ]
        for number, link in enumerate(links):
            body = {"model": "tiny", "messages": chat(number)[:1], "max_tokens": 4 * ANSWER_TOKENS}
            link.request(
                "POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"}
            )
        for link in links:
            response = link.getresponse()
            answer = response.read()
            if response.status != http.client.OK:
                raise ProcessError(f"the server answered {response.status}: {answer!r}")
        return time.monotonic() - started


# By name: what grows, its smaller size, and the job at a given size.
CASES: dict[str, tuple[str, int, Callable[[Jobs, int], Finished]]] = {
    "train-batch": (
        "`train`, batch size",
        400,
        lambda jobs, size: jobs.on_rows("train", 4000, "--batch-size", size, "--steps", 10),
    ),
    "train-rows": (
        "`train`, rows of an epoch",
        4000,
        lambda jobs, size: jobs.on_rows("train", size, "--epochs", 1),
    ),
    "eval-rows": ("`eval`, rows", 4000, lambda jobs, size: jobs.on_rows("eval", size)),
    "data-rows": ("`data`, rows", 10_000, lambda jobs, size: jobs.on_rows("data", size)),
    "generate-requests": ("`generate`, requests", 4000, Jobs.generate),
    "generate-batch": (
        "`generate`, `--max-batch`, for ten batches",
        400,
        lambda jobs, size: jobs.generate(10 * size, "--max-batch", size),
    ),
    "serve-requests": ("`serve`, requests at once", 400, Jobs.serve),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench growth", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    table = []
    with tempfile.TemporaryDirectory() as folder:
        jobs = Jobs(Path(folder), options.threads)
        for case in options.cases:
            title, size, job = CASES[case]
            progress(title)
            small, large = (
                min((job(jobs, times * size) for _ in range(options.repeats)), key=lambda run: run.seconds)
                for times in [1, 10]
            )
            table.append(
                {
                    "Ten times": title,
                    "From": f"{size:,}",
                    "Seconds": f"{small.seconds:.2f} to {large.seconds:.2f}",
                    "Time": f"{large.seconds / small.seconds:.1f}x",
                    "CPU time": f"{large.cpu_seconds / small.cpu_seconds:.1f}x",
                    "Peak RSS": f"{megabytes(small.peak_bytes)} to {megabytes(large.peak_bytes)}",
                    "Memory": f"{large.peak_bytes / small.peak_bytes:.1f}x",
                }
            )
    print_table(table)


if __name__ == "__main__":
    main()
