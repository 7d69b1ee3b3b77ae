"""A running `shoal serve` on loopback, and ways to talk to it."""

import functools
import http.client
import json
import socket
import subprocess
import time

import anthropic
import openai
from prometheus_client.parser import text_string_to_metric_families

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PATIENCE = 120


class Server:
    """A context manager. `client` is the official one, and `name` that of the default model."""

    def __init__(self, shoal, *arguments, env=None):
        flags = ["--port", 0, "--threads", 1, "--json"]
        flags += [] if "--precision" in arguments else ["--precision", "f32"]
        env = {"SHOAL_API_KEY": None, **(env or {})}
        self.process = shoal.start("serve", *arguments, *flags, env=env, stdout=subprocess.PIPE)
        ready = json.loads(self.process.stdout.readline())
        self.url, self.name = ready["url"], ready["models"][0]
        self.address = ("127.0.0.1", int(self.url.removeprefix("http://127.0.0.1:")))
        # Without the environment's proxies, and without the certificates that take long to load.
        direct = openai.DefaultHttpxClient(trust_env=False, verify=False)
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="none", max_retries=0, timeout=PATIENCE, http_client=direct
        )

    @functools.cached_property
    def strict(self):
        """A client that checks each response and event against its own types."""
        return self.client.copy(_extra_kwargs={"_strict_response_validation": True})

    @functools.cached_property
    def anthropic(self):
        """Anthropic's client, as strict."""
        return anthropic.Anthropic(
            base_url=self.url,
            api_key="none",
            max_retries=0,
            timeout=PATIENCE,
            http_client=anthropic.DefaultHttpxClient(trust_env=False, verify=False),
            _strict_response_validation=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        self.process.communicate()

    def chat(self, messages, **options):
        """Text stands for one message from the user."""
        return self.client.chat.completions.create(
            **{"model": self.name, "messages": from_user(messages), **options}
        )

    def complete(self, prompt, **options):
        return self.client.completions.create(**{"model": self.name, "prompt": prompt, **options})

    def post(self, path, **body):
        """For the routes that the client has no method for."""
        return self.client.post(self.url + path, body=body, cast_to=object)

    def prompt_text(self, messages, **body):
        tokens = self.post("/tokenize", messages=from_user(messages), **body)["tokens"]
        return self.post("/detokenize", tokens=tokens)["prompt"]

    def send(self, method, path, body=None, headers=None):
        """The status, headers and text of the response to any request."""
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()
        finally:
            connection.close()

    def connect(self, data=b""):
        connection = socket.create_connection(self.address, timeout=PATIENCE)
        connection.sendall(data)
        return connection

    def begin(self, **body):
        """A socket that has asked for a completion."""
        text = json.dumps(body)
        return self.connect(
            f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
        )

    def metrics(self):
        """As Prometheus' own parser reads them, by name and label, without the prefix."""
        families = text_string_to_metric_families(self.send("GET", "/metrics")[2])
        return {
            " ".join([sample.name.removeprefix("shoal_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def wait_for(self, **wanted):
        """Until the metrics have these values."""
        wait_until(lambda: wanted.items() <= self.metrics().items(), wanted)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"never came: {what}"
        time.sleep(0.02)


def from_user(messages):
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def summary(choice):
    message = choice.message
    calls = [
        {"name": call.function.name, "arguments": json.loads(call.function.arguments)}
        for call in message.tool_calls or []
    ]
    return getattr(message, "reasoning_content", None), message.content or "", calls, choice.finish_reason


def answer(server, messages, **options):
    """Reasoning, content, calls and finish reason, which the client must also gather from a stream."""
    whole = summary(server.chat(messages, **options).choices[0])
    with server.client.chat.completions.stream(
        model="any", messages=from_user(messages), **options
    ) as stream:
        assert summary(stream.until_done().current_completion_snapshot.choices[0]) == whole
    return whole


def read_response(connection):
    """The status and JSON that come on a socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())
