"""256 clients at once, an eighth of them greedy and an eighth hanging up, under a hard cap on memory.

The others ask in all three protocols, and each answer must be the one that was given alone. Questions end
before any token that won narrowly, since the last bits depend on what shares the batch.
"""

import argparse
import contextlib
import json
import random
import resource
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus

from bench.common import SHOAL, Record, megabytes, print_table
from bench.servers import COMPLETIONS, Server, events_in, serve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
CLIENTS = 256
CONTEXT = 2048


@dataclass(frozen=True)
class Question:
    text: str
    tokens: int
    answer: str


@dataclass
class Tally:
    """Of one client that waits for its answers."""

    waits: list[float] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    put_off: int = 0


def request_of(path: str, text: str, tokens: int) -> Record:
    messages = [{"role": "user", "content": text}]
    names = ("input", "max_output_tokens") if path == RESPONSES else ("messages", "max_tokens")
    return {names[0]: messages, names[1]: tokens, "temperature": 0}


def text_in(path: str, event: Record) -> str:
    """Of a whole reply, or of an event."""
    if event.get("error"):
        return str(event["error"])
    if path == CHAT:
        return "".join(
            each.get("message", each.get("delta")).get("content") or "" for each in event["choices"]
        )
    if path == MESSAGES:
        return "".join(block.get("text", "") for block in event.get("content", [event.get("delta", {})]))
    parts = [part["text"] for item in event.get("output", []) for part in item["content"]]
    return "".join(parts) + str(event.get("delta", ""))


def questions_for(server: Server, margin: float) -> list[Question]:
    questions = []
    for number in range(48):
        boat = ["Gannet", "Petrel", "Fulmar", "Skua"][number % 4]
        text = f"Repeat this: The {boat} landed {number * 37 + 101} boxes of herring on day {number + 1}."
        with server.ask(CHAT, request_of(CHAT, text, 24) | {"logprobs": True, "top_logprobs": 2}) as response:
            scores = [
                each["top_logprobs"] for each in json.load(response)["choices"][0]["logprobs"]["content"]
            ]
        narrow = (
            index
            for index, (best, next_best) in enumerate(scores)
            if best["logprob"] - next_best["logprob"] < margin
        )
        if tokens := next(narrow, len(scores)):
            with server.ask(CHAT, request_of(CHAT, text, tokens)) as response:
                questions.append(Question(text, tokens, text_in(CHAT, json.load(response))))
    return questions


def ask_and_check(server: Server, chance: random.Random, question: Question, tally: Tally) -> None:
    path, streams = chance.choice([CHAT, RESPONSES, MESSAGES]), chance.choice([False, True])
    started = time.monotonic()
    while True:
        with server.ask(
            path, request_of(path, question.text, question.tokens) | {"stream": streams}
        ) as response:
            if response.status != HTTPStatus.TOO_MANY_REQUESTS:
                events = events_in(response) if streams else [json.load(response)]
                answer = "".join(text_in(path, event) for event in events)
                break
        tally.put_off += 1
        time.sleep(1)
    tally.waits.append(time.monotonic() - started)
    if answer != question.answer:
        tally.wrong.append(f"{path} gave {answer!r} instead of {question.answer!r}")


def greedy_request(chance: random.Random) -> tuple[str, Record]:
    endless = request_of(CHAT, "Go on.", 30_000) | {"ignore_eos": True, "temperature": 1}
    scored = {"logprobs": True, "top_logprobs": 20}
    kinds = [
        {"properties": {f"kind {number}": {"type": "string"}}, "required": [f"kind {number}"]}
        for number in range(250)
    ]
    schema = {"type": "json_schema", "json_schema": {"schema": {"type": "object", "anyOf": kinds}}}
    prompt = [chance.randrange(10, 250) for _ in range(1700)]
    return chance.choice(
        [
            (CHAT, endless | {"n": 128}),
            (CHAT, endless | scored | {"n": 128, "max_tokens": 500}),
            (CHAT, endless | scored | {"n": 4, "max_tokens": 200}),
            (CHAT, endless | scored | {"n": 32, "stream": True}),
            (CHAT, endless | {"n": 32, "ignore_eos": False, "response_format": schema}),
            (COMPLETIONS, {"prompt": prompt, "n": 16, "max_tokens": 300}),
            (RESPONSES, request_of(RESPONSES, "a b " * chance.choice([10**4, 10**5, 10**6]), 1)),
        ]
    )


def send_and_leave(server: Server, path: str, body: Record, share: float, seconds: float) -> None:
    """Sends a share of the request, reads nothing, and hangs up after so long."""
    text = json.dumps(body)
    request = f"POST {path} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        with contextlib.suppress(ConnectionError):  # a body may be refused before its end
            connection.sendall(request[: round(len(request) * share)])
        time.sleep(seconds)


def run_client(server: Server, number: int, questions: list[Question], seconds: float) -> Tally | None:
    chance, tally, end = random.Random(number), Tally(), time.monotonic() + seconds
    while time.monotonic() < end:
        question = chance.choice(questions)
        if number % 8 == 0:
            send_and_leave(server, *greedy_request(chance), 1, chance.uniform(0, seconds / 8))
        elif number % 8 == 1:
            body = request_of(CHAT, question.text, 200) | {"stream": True}
            send_and_leave(server, CHAT, body, chance.choice([0.5, 1, 1]), chance.uniform(0, seconds / 30))
        else:
            ask_and_check(server, chance, question, tally)
    return tally if number % 8 > 1 else None


@dataclass(frozen=True)
class Soaked:
    questions: list[Question]
    tallies: list[Tally]
    peak_bytes: int


def cap_memory(server: Server, memory: int) -> None:
    """From now on, an allocation fails if it passes what the server has left of that much."""
    limit = server.memory("VmData") + memory - server.memory("VmRSS")
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (limit, limit))


def soak(command: list[object], memory: int, seconds: float, margin: float) -> Soaked:
    """`command` serves a model. A client that gets nothing for five minutes raises TimeoutError."""
    flags = ["--memory", memory, "--context", CONTEXT]
    with serve(*command, *flags) as server, ThreadPoolExecutor(CLIENTS) as pool:
        cap_memory(server, memory)
        questions = questions_for(server, margin)
        tallies = pool.map(lambda number: run_client(server, number, questions, seconds), range(CLIENTS))
        return Soaked(questions, [tally for tally in tallies if tally], server.memory("VmHWM"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--memory", type=int, default=700, help="in MB")
    options = parser.parse_args()

    memory = options.memory * 10**6
    soaked = soak([SHOAL, "serve", MODEL, "--quantize", "int8"], memory, options.seconds, margin=0.5)
    wrong = [answer for tally in soaked.tallies for answer in tally.wrong]
    counts = [len(tally.waits) for tally in soaked.tallies]
    print_table(
        [
            {
                "Distinct answers": len({question.answer for question in soaked.questions}),
                "Answers": sum(counts),
                "For a client": f"{min(counts)} to {max(counts)}",
                "Wrong": len(wrong),
                "429s": sum(tally.put_off for tally in soaked.tallies),
                "Longest wait": f"{max(max(tally.waits) for tally in soaked.tallies):.1f} s",
                "Peak RSS": f"{megabytes(soaked.peak_bytes)} of {megabytes(memory)}",
            }
        ]
    )
    print(*wrong[:10], sep="\n")
    return int(bool(wrong) or soaked.peak_bytes > memory)


if __name__ == "__main__":
    sys.exit(main())
