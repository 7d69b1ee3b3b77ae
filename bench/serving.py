"""SmolLM2-135M at int8 behind `shoal serve`, and as Q8_0 behind llama-server.

stall: one stream is being written when a prompt of 1,700 tokens arrives, and then a request for one token.
load: 16 clients each send their next request as soon as the last is answered. Both servers get the same list,
of prompts that share no prefix.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.common import SHOAL, print_table, progress
from bench.llama_cpp import export_f16, program, quantize
from bench.servers import Server, serve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONG_PROMPT = 1700
CLIENTS = 16
CONTEXT = 2048
# Of every 20 requests: how many, and the range of their prompts' lengths.
MIX = [(14, 16, 128), (5, 256, 512), (1, LONG_PROMPT, LONG_PROMPT)]


def prompt_of(chance: random.Random, length: int) -> list[int]:
    return [chance.randrange(1000, 20000) for _ in range(length)]


def timed(server: Server, prompt: list[int], tokens: int = 1, delay: float = 0) -> tuple[float, float]:
    """When it was sent, and when its first token came."""
    time.sleep(delay)
    sent = time.perf_counter()
    return sent, min(server.arrivals(prompt, tokens))


def stall_once(server: Server, chance: random.Random) -> dict[str, float]:
    sent, answered = timed(server, prompt_of(chance, LONG_PROMPT))
    alone = answered - sent
    times: list[float] = []
    is_steady, is_over = threading.Event(), threading.Event()

    def stream(prompt: list[int]) -> None:
        for arrival in server.arrivals(prompt, CONTEXT - len(prompt) - 1):
            times.append(arrival)
            if len(times) == 100:
                is_steady.set()
            if is_over.is_set():
                return

    # Its answer is plain ASCII, so each token is a piece of the stream.
    with server.ask("/tokenize", {"prompt": "A history of the herring trade, chapter one."}) as response:
        prompt = json.load(response)["tokens"]
    with ThreadPoolExecutor() as pool:
        streaming = pool.submit(stream, prompt)
        is_steady.wait()
        short = pool.submit(timed, server, prompt_of(chance, 16), delay=alone / 2)
        sent, answered = timed(server, prompt_of(chance, LONG_PROMPT))
        is_over.set()
        streaming.result()
        short_sent, short_answered = short.result()
    gaps = [(later, later - earlier) for earlier, later in itertools.pairwise(times)]
    usual = statistics.median(gap for end, gap in gaps if end < sent)
    return {
        "Usual gap, ms": usual * 1000,
        "Longest gap, in usual ones": max(gap for end, gap in gaps if end > sent) / usual,
        "One token, in usual gaps": (short_answered - short_sent) / usual,
        "Long prompt alone, s": alone,
        "Long prompt, to alone": (answered - sent) / alone,
    }


def stall(server: Server, repeats: int) -> dict[str, str]:
    chance = random.Random(1)
    runs = [stall_once(server, chance) for _ in range(repeats)]
    figures = {name: [run[name] for run in runs] for name in runs[0]}
    return {name: f"{statistics.median(each):.2f} (worst {max(each):.2f})" for name, each in figures.items()}


def load(server: Server, rounds: int) -> tuple[float, float, float]:
    """Generated tokens a second, and the median and 99th percentile of the seconds to a first token."""
    chance = random.Random(2)
    lengths = [chance.randint(least, most) for count, least, most in MIX for _ in range(count * rounds)]
    chance.shuffle(lengths)
    requests = [(prompt_of(chance, length), chance.randint(16, 128)) for length in lengths]
    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        waits = [first - sent for sent, first in pool.map(lambda each: timed(server, *each), requests)]
    speed = sum(tokens for _, tokens in requests) / (time.perf_counter() - started)
    return speed, statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[-1]


def commands(gguf: Path, threads: int) -> dict[str, list[object]]:
    # Guesses would come true in answers that repeat themselves, as these do.
    ours = [SHOAL, "serve", MODEL, "--quantize", "int8", "--kv-dtype", "bf16", "--speculate", "off"]
    theirs = [program("server"), "-m", gguf, "-t", threads, "-np", CLIENTS, "-c", CLIENTS * CONTEXT]
    return {"shoal": [*ours, "--threads", threads, "--context", CONTEXT]} | {
        f"llama-server -fa {flash} -b {batch}": [*theirs, "-fa", flash, "-b", batch, "--cache-ram", 0]
        for flash in ("on", "off")
        for batch in (2048, 256)
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench serving", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["stall", "load"])
    parser.add_argument("--repeats", type=int, default=7, help="of stall")
    parser.add_argument("--rounds", type=int, default=5, help="of 20 requests, in load")
    parser.add_argument("--alone", action="store_true", help="without llama-server")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        gguf = Path() if options.alone else quantize(export_f16(MODEL, Path(folder)), "Q8_0")
        servers = commands(gguf, len(os.sched_getaffinity(0)))
        if "stall" in options.cases:
            with serve(*servers["shoal"]) as server:
                print_table([stall(server, options.repeats)])
        if "load" not in options.cases:
            return
        rows = []
        for name in ["shoal"] if options.alone else servers:
            progress(name)
            with serve(*servers[name]) as server:
                speed, median, slowest = load(server, options.rounds)
            waits = {"First token, median": f"{median:.2f} s", "99th percentile": f"{slowest:.2f} s"}
            rows.append({"Server": name, "Tokens a second": f"{speed:.0f}", **waits})
        print_table(rows)


if __name__ == "__main__":
    main()
