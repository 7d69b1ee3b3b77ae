"""A server on loopback as a measured process, and streams that are timed as they arrive."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.common import ProcessError, Record

COMPLETIONS = "/v1/completions"
PATIENCE = 300


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    @contextlib.contextmanager
    def ask(self, path: str, body: Record | None = None) -> Iterator[http.client.HTTPResponse]:
        """Leaving it hangs up."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            text = json.dumps(body).encode() if body else None
            connection.request("POST" if body else "GET", path, text, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                yield response

    def arrivals(self, prompt: list[int], tokens: int) -> Iterator[float]:
        """When each piece of a greedy answer of exactly so many tokens comes."""
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
        with self.ask(COMPLETIONS, body | {"stream_options": {"include_usage": True}}) as response:
            counted = None
            for event in events_in(response):
                counted = (event.get("usage") or {}).get("completion_tokens")
                if event["choices"]:
                    yield time.perf_counter()
            if counted != tokens:
                raise ProcessError(f"status {response.status}, and {counted} tokens instead of {tokens}")

    def memory(self, field: str) -> int:
        """In bytes, by the kernel's name for it."""
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024

    def is_ready(self) -> bool:
        try:
            with self.ask("/health") as response:
                return response.status == http.HTTPStatus.OK
        except ConnectionError:
            return False


def events_in(response: http.client.HTTPResponse) -> Iterator[Record]:
    return (json.loads(line.removeprefix(b"data: ")) for line in response if line.startswith(b"data: {"))


@contextlib.contextmanager
def serve(*command: object) -> Iterator[Server]:
    """The command gets a `--port`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word) for word in (*command, "--port", port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stdout=log, stderr=log) as child:
        try:
            server = Server(port, child.pid)
            while child.poll() is None and not server.is_ready():
                time.sleep(0.05)
            if child.poll() is None:
                yield server
        finally:
            status = child.poll()
            child.kill()
            if status is not None:
                log.seek(0)
                raise ProcessError(f"{' '.join(words)} exited with {status}:\n{log.read()[-2000:]}")
