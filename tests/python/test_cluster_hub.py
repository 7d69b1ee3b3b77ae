"""Machines of a cluster fetch their own tensors from a mock Hub, which counts what each one asks for."""

import json
import shutil
import threading
from collections import Counter, defaultdict
from http.server import ThreadingHTTPServer

import pytest
from command import read_jsonl, step_metrics, write_jsonl
from mock_hub import FileHandler, headers_for
from runs import write_sums
from safetensors.numpy import load_file, save_file

REPO = "org/tiny"
F32 = ["--precision", "f32"]
PLACING = [*F32, "--layer-split", "here=1,a=2,b=1"]


class RangeHandler(FileHandler):
    """As the Hub does, it sends weights by a redirect."""

    def count(self, body):
        if self.path.endswith(".safetensors"):
            self.server.sent[self.client_address[0]] += len(body)

    def send_headers(self):
        self.server.tokens[self.client_address[0]].add(self.headers["Authorization"])
        file = self.server.folder / self.path.rpartition("/")[2]
        body = file.read_bytes() if file.exists() else b""
        if not (body and file.suffix == ".safetensors" and "/resolve/" in self.path):
            return self.send_file(body, has_ranges=self.server.has_ranges)
        headers = headers_for(body)
        linked = {
            "X-Linked-Etag": headers["ETag"],
            "X-Linked-Size": len(body),
            "Location": f"/store/{file.name}",
        }
        return self.send(302, headers | linked, b"")


class MockHub(ThreadingHTTPServer):
    def __init__(self, host, folder):
        super().__init__((host.address(), 80), RangeHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = host.new_socket()
        self.socket.bind(self.server_address)
        self.server_activate()
        self.folder, self.has_ranges = folder, True
        self.sent, self.tokens = Counter(), defaultdict(set)

    def env(self, host, **more):
        unset = dict.fromkeys(
            [
                "HF_HUB_CACHE",
                "HUGGINGFACE_HUB_CACHE",
                "HF_HUB_OFFLINE",
                "TRANSFORMERS_OFFLINE",
                "HF_HUB_DISABLE_IMPLICIT_TOKEN",
            ]
        )
        own = {"HF_ENDPOINT": f"http://{self.server_address[0]}", "HF_HOME": str(host.home / "hf")}
        return unset | own | {"HF_TOKEN": f"of-{host.name}", "no_proxy": "*"} | more

    def take_counts(self, *hosts):
        counts = [self.sent[host.address()] for host in hosts]
        self.sent.clear()
        return counts


@pytest.fixture
def hub(lan, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model(num_hidden_layers=4, tie_word_embeddings=True), tmp_path / "model")
    with MockHub(*lan.add("hub"), model) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def bytes_of(tensors, *parts):
    return sum(values.nbytes for name, values in tensors.items() if any(part in name for part in parts))


def header_bytes(folder):
    return sum(8 + int.from_bytes(file.read_bytes()[:8], "little") for file in folder.glob("*.safetensors"))


def test_each_machine_fetches_its_own_layers_once(shoal, lan, hub, tmp_path):
    here, a, b = hosts = lan.add("here", "a", "b")
    for host in (a, b):
        host.lend("--memory", "200MB", env=hub.env(host))
    job = [
        "--data",
        write_sums(tmp_path / "rows.jsonl"),
        "--lora",
        2,
        "--schedule",
        "constant",
        "--warmup",
        0,
    ]
    shoal("train", hub.folder, *job, *F32, "--steps", 6, "--out", tmp_path / "alone")
    job = ["train", REPO, *job, "--out", tmp_path / "run"]

    here.lead(*job, *PLACING, "--steps", 2, env=hub.env(here)).finish()
    tensors = load_file(hub.folder / "model.safetensors")
    assert hub.take_counts(*hosts) == [
        header_bytes(hub.folder) + bytes_of(tensors, "embed_tokens", "layers.0."),
        bytes_of(tensors, "layers.1.", "layers.2."),
        bytes_of(tensors, "layers.3.", "model.norm", "embed_tokens"),
    ]
    assert [hub.tokens[host.address()] for host in hosts] == [{f"Bearer of-{host.name}"} for host in hosts]

    hub.tokens.clear()
    here.lead(*job, *PLACING, "--steps", 4, env=hub.env(here)).finish()
    assert not hub.tokens
    here.start(*job, *F32, "--steps", 6, env=hub.env(here)).finish()
    assert step_metrics(tmp_path / "run") == pytest.approx(step_metrics(tmp_path / "alone"), abs=1e-4)


def test_a_node_without_the_hub_fetches_shards_through_the_leader(shoal, lan, hub, tmp_path):
    tensors = load_file(hub.folder / "model.safetensors")
    (hub.folder / "model.safetensors").unlink()
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    shards = {name: f"part{i % 2}.safetensors" for i, name in enumerate(tensors)}
    (hub.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == shard}, hub.folder / shard)
    here, a, b = hosts = lan.add("here", "a", "b")
    cut_off = a.lend("--memory", "200MB", env=hub.env(a, HF_ENDPOINT="http://127.0.0.1:1"))
    b.lend("--memory", "200MB", env=hub.env(b))

    chats = [{"messages": [{"role": "user", "content": "x" * n}]} for n in range(1, 4)]
    job = ["--data", tmp_path / "chats.jsonl", "--max-tokens", 8, "--temperature", 0, "--out"]
    write_jsonl(tmp_path / "chats.jsonl", chats[:2])
    here.lead("generate", REPO, *job, tmp_path / "ours.jsonl", *PLACING, env=hub.env(here)).finish()
    starts_of_the_tied_tables = 2 * 4096
    own_and_passed_on = bytes_of(tensors, "embed_tokens", "layers.0.", "layers.1.", "layers.2.")
    assert hub.take_counts(*hosts) == [
        header_bytes(hub.folder) + starts_of_the_tied_tables + own_and_passed_on,
        0,
        bytes_of(tensors, "layers.3.", "model.norm", "embed_tokens"),
    ]
    assert cut_off.log().count("Fetching through the leading machine") == 1

    write_jsonl(tmp_path / "chats.jsonl", chats)
    here.start("generate", REPO, *job, tmp_path / "ours.jsonl", *F32, env=hub.env(here)).finish()
    shoal("generate", hub.folder, *job, tmp_path / "alone.jsonl", *F32)
    ours, alone = (
        [row["response"]["body"]["choices"] for row in read_jsonl(tmp_path / f"{name}.jsonl")]
        for name in ("ours", "alone")
    )
    assert ours == alone


def test_a_hub_that_sends_no_parts_is_downloaded_from_by_the_leader_alone(shoal, lan, hub):
    hub.has_ranges = False
    here, a = lan.add("here", "a")
    a.lend("--memory", "200MB", env=hub.env(a))
    job = ["Hello", "--max-tokens", 8, "--temperature", 0, *F32]
    ours = here.lead("run", REPO, *job, "--layer-split", "here=2,a=2", env=hub.env(here)).finish()
    assert ours["token_ids"] == shoal.json("run", hub.folder, *job)["token_ids"]
    assert a.address() not in hub.tokens
