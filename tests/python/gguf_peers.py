"""llama.cpp's and Ollama's servers, on loopback."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time

import pytest
from command import Command


def program(name):
    """A program on PATH as a Command; without it, the test is skipped."""
    path = shutil.which(name)
    if path is None:
        pytest.skip(f"{name} is not on PATH; scripts/test installs it if micromamba is")
    return Command(path)


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def request(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as link:
            link.request(method, path, body, {"Content-Type": "application/json"})
            response = link.getresponse()
            return response.status, response.read()

    def post(self, path, **body):
        status, reply = self.request("POST", path, json.dumps(body))
        assert status == 200, reply
        return json.loads(reply)

    def answers(self, path):
        with contextlib.suppress(ConnectionError):
            return self.request("GET", path)[0] == 200
        return False

    @contextlib.contextmanager
    def running(self, command, *args, ready, env=None):
        with tempfile.TemporaryFile() as log:
            process = command.start(*args, env=env, stdout=log, stderr=log)
            try:
                deadline = time.monotonic() + 300
                while not self.answers(ready):
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        pytest.fail(f"{command.path} did not start:\n{log.read().decode(errors='replace')}")
                    time.sleep(0.02)
                yield self
            finally:
                process.terminate()
                # llama-server now and then hangs on its way out.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                process.kill()
                process.wait()


class LlamaCpp(Server):
    def tokenize(self, text, add_special=False):
        return self.post("/tokenize", content=text, add_special=add_special)["tokens"]

    def chat_ids(self, messages, **options):
        """The ids from which the chat route would answer."""
        return self.tokenize(self.post("/apply-template", messages=messages, **options)["prompt"], True)

    def greedy(self, prompt, count, **options):
        """The ids that follow a prompt, without the one that stops them."""
        body = {"prompt": prompt, "n_predict": count, "temperature": 0, "return_tokens": True, **options}
        reply = self.post("/completion", **body)
        return reply["tokens"][:-1] if reply["stop_type"] == "eos" else reply["tokens"]

    def likeliest(self, prompt):
        """The log-probabilities of the ten likeliest next tokens, by id."""
        reply = self.post("/completion", prompt=prompt, n_predict=1, temperature=0, n_probs=10)
        return {top["id"]: top["logprob"] for top in reply["completion_probabilities"][0]["top_logprobs"]}


def llama_cpp(model, *more):
    server = LlamaCpp()
    flags = ["--model", model, "--host", "127.0.0.1", "--port", server.port, "--jinja", "--offline"]
    small = ["--ctx-size", 512, "--parallel", 1, "--threads", 1, "--no-warmup", "--fit", "off"]
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--device", "none"]
    return server.running(program("llama-server"), *flags, *small, *exact, *more, ready="/health")


class Ollama(Server):
    def __init__(self, home):
        super().__init__()
        self.command = program("ollama")
        self.env = {
            "HOME": home,
            "OLLAMA_MODELS": home / "models",
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": 1,
        }

    def create(self, name, folder):
        self.command("create", name, "--file", folder / "Modelfile", env=self.env)

    def chat(self, name, messages, options=None, **more):
        options = {"num_thread": 1, **(options or {})}
        return self.post("/api/chat", model=name, messages=messages, stream=False, options=options, **more)

    def prompt(self, name, messages, **more):
        return self.chat(name, messages, _debug_render_only=True, **more)["_debug_info"]["rendered_template"]


def ollama(home):
    server = Ollama(home)
    return server.running(server.command, "serve", ready="/", env=server.env)
