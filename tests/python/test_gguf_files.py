"""GGUF files as people have them: split, renamed, on the Hub, cut short or damaged."""

import json
import shutil
import struct
import threading
from http.server import ThreadingHTTPServer

import pytest
from gguf_files import to_gguf
from gguf_peers import program
from mock_hub import FileHandler
from reference import random_rows, shoal_train

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture(scope="module")
def file(shoal, tiny_model, tmp_path_factory):
    model = tiny_model(hidden_size=256, num_attention_heads=4, intermediate_size=256)
    return to_gguf(shoal, model, tmp_path_factory.mktemp("gguf") / "tiny-Q8_0.gguf", "--gguf-type", "q8_0")


def split(file, folder):
    program("llama-gguf-split")("--split-max-tensors", 8, file, folder / file.stem)
    return sorted(folder.glob("*-of-*.gguf"))


def answer(shoal, model, **options):
    return shoal.json("run", model, "Hi", "--max-tokens", 4, **options)["token_ids"]


def test_any_part_of_a_split_model_names_the_whole(shoal, file, tmp_path):
    first, second, third = split(file, tmp_path)
    assert answer(shoal, first) == answer(shoal, third) == answer(shoal, file)
    second.unlink()
    assert f"{second.name} is missing" in shoal.refuses("run", first, "Hi")
    assert "one of 3 parts" in shoal.refuses("run", first.rename(tmp_path / "alone.gguf"), "Hi")


def test_a_file_needs_no_ending_as_in_ollamas_store(shoal, file, tmp_path):
    assert answer(shoal, shutil.copy(file, tmp_path / "sha256-0123")) == answer(shoal, file)


def test_a_new_model_can_start_from_some_of_its_weights(shoal, file, tmp_path):
    flags = ["--init-fresh", "model.norm", "--steps", 1]
    assert (shoal_train(shoal, file, random_rows(9), tmp_path / "run", *flags) / "model").is_dir()


def test_a_plan_needs_only_the_header(shoal, file, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(file.read_bytes()[:20000])
    assert (
        shoal.json("plan", "serve", tmp_path / "cut.gguf")["parameters"]
        == shoal.json("plan", "serve", file)["parameters"]
    )
    assert "bytes are missing" in shoal.refuses("run", tmp_path / "cut.gguf", "Hi")


def after(name, skipped, layout, value):
    def change(data):
        struct.pack_into(layout, data, data.index(name) + len(name) + skipped, value)
        return data

    return change


DAMAGE = {
    "inside its header": lambda data: data[:1000],
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "not a GGUF file": lambda data: b"<!doctype html>",
    "GGUF version 9": after(b"GGUF", 0, "<I", 9),
    "big-endian": after(b"GGUF", 0, ">I", 3),
    "tensors, and the most": after(b"GGUF", 4, "<Q", 2**60),
    "items in a list": after(b"tokenizer.ggml.tokens", 8, "<Q", 2**40),
    "block_count": after(b"llama.block_count", 4, "<I", 2**31 - 1),
    "blk.2.": after(b"llama.block_count", 4, "<I", 3),
    "blk.1.": after(b"llama.block_count", 4, "<I", 1),
    "head_count": after(b"llama.attention.head_count", 4, "<I", 0),
    "ffn_": after(b"llama.feed_forward_length", 4, "<I", 512),
    "eos_token_id": after(b"tokenizer.ggml.eos_token_id", 4, "<I", 999_999),
    "layer_norm_rms_epsilon": lambda data: data.replace(b"rms_epsilon", b"rms_upsilon"),
    "impossible shape": after(b"token_embd.weight", 4, "<Q", 2**62),
    "overlaps": after(b"blk.1.ffn_up.weight", 24, "<Q", 0),
    "'llamb' is not supported": lambda data: data.replace(b"llama", b"llamb"),
}


@pytest.mark.parametrize("named", DAMAGE)
def test_a_damaged_file_is_refused_with_its_fault(shoal, file, tmp_path, named):
    (tmp_path / "bad.gguf").write_bytes(DAMAGE[named](bytearray(file.read_bytes())))
    said = shoal.refuses("run", tmp_path / "bad.gguf", "Hi")
    assert named in said and "bad.gguf" in said


class GgufHub(FileHandler):
    def count(self, body):
        if "/resolve/" in self.path:
            self.server.sent.append((self.path.rpartition("/")[2], len(body)))

    def send_headers(self):
        files = self.server.files
        body = files.get(self.path.split("/", 5)[-1], b"")
        if self.path.startswith("/api/models/org/tiny/tree/"):
            body = json.dumps([{"type": "file", "path": name} for name in files]).encode()
        return self.send_file(body)


@pytest.fixture
def hub(file, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), GgufHub)
    others = ["mmproj-Q8_0.gguf", "tiny-UD-Q8_0.gguf", "tiny-BF16.gguf"]
    server.sent, server.files = [], {file.name: file.read_bytes(), **dict.fromkeys(others, b"other")}
    server.env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": tmp_path,
        "no_proxy": "127.0.0.1",
    }
    server.env |= dict.fromkeys(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"])
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_the_hub_sends_only_that_type_and_for_a_plan_only_its_header(shoal, file, hub):
    assert shoal.json("plan", "serve", "org/tiny:Q8_0", env=hub.env)["parameters"] > 0
    assert sum(size for _, size in hub.sent) < file.stat().st_size / 10
    hub.sent.clear()
    assert answer(shoal, "org/tiny:q8_0", env=hub.env) == answer(shoal, file)
    assert answer(shoal, "org/tiny:Q8_0", env=hub.env | {"HF_HUB_OFFLINE": 1}) == answer(shoal, file)
    assert {name for name, _ in hub.sent} == {file.name}
    assert sum(size for _, size in hub.sent) < 1.1 * file.stat().st_size
    assert "tiny-BF16.gguf" in shoal.refuses("run", "org/tiny:F16", "Hi", env=hub.env)
    assert "org/tiny:Q4_K_M" in shoal.refuses("run", "org/tiny", "Hi", env=hub.env)


def test_a_split_model_comes_from_its_folder_on_the_hub(shoal, file, hub, tmp_path):
    hub.files = {f"Q8_0/{part.name}": part.read_bytes() for part in split(file, tmp_path)}
    assert shoal.json("plan", "serve", "org/tiny:Q8_0", env=hub.env)["parameters"] > 0
    assert answer(shoal, "org/tiny:Q8_0", env=hub.env) == answer(shoal, file)
