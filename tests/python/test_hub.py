"""shoal and huggingface_hub share one cache: neither downloads what the other has."""

import hashlib
import json
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, try_to_load_from_cache

REPO = "org/tiny"
COMMIT = "c" * 40
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
FILES = {"tokenizer.json": json.dumps(TOKENIZER).encode(), "tokenizer_config.json": b"{}"}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_headers()

    def do_GET(self):
        body = self.send_headers()
        if not body:
            return
        self.server.downloads.append((self.path.rpartition("/")[2], self.headers["Range"]))
        if self.server.flowing.is_set():
            self.wfile.write(body)
        else:
            self.wfile.write(body[:1])
            self.server.flowing.wait()

    def send_headers(self):
        content = FILES.get(self.path.rpartition("/")[2], b"")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.send_response(404 if not content else 206 if start else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", '"' + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() + '"')
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return content[start:]

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.downloads, server.flowing = [], threading.Event()
    server.flowing.set()
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.cache = tmp_path / "hub"
    server.env = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path}
    server.env |= dict.fromkeys(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"])
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()


def download(hub, name, **options):
    return hf_hub_download(REPO, name, cache_dir=hub.cache, endpoint=hub.url, token=False, **options)


def tokenize(shoal, hub, **env):
    return shoal.json("tokenize", REPO, input="aba", env=hub.env | env)["ids"]


def test_huggingface_hub_uses_what_shoal_fetched(shoal, hub):
    assert tokenize(shoal, hub) == [2, 0]
    for name in FILES:
        assert download(hub, name, local_files_only=True) == download(hub, name)
    assert len(hub.downloads) == len(FILES)
    assert try_to_load_from_cache(REPO, "chat_template.jinja", cache_dir=hub.cache) is not None
    scan = scan_cache_dir(hub.cache)
    assert not scan.warnings
    assert [repo.nb_files for repo in scan.repos] == [len(FILES)]


def test_shoal_uses_what_huggingface_hub_fetched(shoal, hub):
    assert "HF_HUB_OFFLINE" in shoal.refuses("tokenize", REPO, env=hub.env | {"HF_HUB_OFFLINE": 1})
    for name in FILES:
        download(hub, name)
    assert tokenize(shoal, hub, HF_HUB_OFFLINE=1) == tokenize(shoal, hub) == [2, 0]
    assert len(hub.downloads) == len(FILES)


@pytest.mark.parametrize("words", ["tokenize", "train --from-scratch --data rows.jsonl --out run"])
def test_a_download_continues_after_ctrl_c(shoal, hub, tmp_path, words):
    hub.flowing.clear()
    with shoal.start(*words.split(), REPO, env=hub.env, stdin=subprocess.DEVNULL, cwd=tmp_path) as process:
        while process.poll() is None and not any(f.stat().st_size for f in hub.cache.rglob("*.incomplete")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    hub.flowing.set()
    assert tokenize(shoal, hub) == [2, 0]
    assert hub.downloads[1] == (hub.downloads[0][0], "bytes=1-")
