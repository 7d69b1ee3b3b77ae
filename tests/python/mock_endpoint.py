"""An OpenAI-compatible server on loopback that a test can make misbehave."""

import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    path: str
    key: str | None
    body: dict
    prompt: str | None  # the last message
    attempt: int  # how many requests had this prompt before
    time: float


def echo(seen):
    message = {"role": "assistant", "content": seen.prompt}
    return 200, {}, {"choices": [{"message": message}], "usage": {"prompt_tokens": 2, "completion_tokens": 1}}


class MockEndpoint(ThreadingHTTPServer):
    """`answer(seen)` gives (status, headers, body), or None to hang up."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = echo
        self.seen = []
        self.under_way = self.most_under_way = 0
        self.changed = threading.Condition()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def prompts(self):
        return sorted(seen.prompt for seen in self.seen)

    def wait_for(self, count):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.seen) >= count, timeout=60)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][-1]["content"] if "messages" in body else body.get("prompt")
        with server.changed:
            attempt = sum(seen.prompt == prompt for seen in server.seen)
            seen = Seen(self.path, self.headers["Authorization"], body, prompt, attempt, time.time())
            server.seen.append(seen)
            server.under_way += 1
            server.most_under_way = max(server.most_under_way, server.under_way)
            server.changed.notify_all()
        answer = server.answer(seen)
        with server.changed:
            server.under_way -= 1
        if answer is None:
            self.close_connection = True
            return
        status, headers, reply = answer
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
