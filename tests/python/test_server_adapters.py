"""Adapters that come and go while `shoal serve` runs, against PEFT."""

import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import reference
from command import write_jsonl
from serving import PATIENCE, Server, wait_until
from test_adapters import save_from_peft
from test_server import NO_EOS, PROMPT, score_error

SCORED = {"max_tokens": 20, "temperature": 1, "seed": 1, "logprobs": 1, "extra_body": NO_EOS}


def load(server, name, path=None, **more):
    return server.post("/v1/load_lora_adapter", lora_name=name, lora_path=path and str(path), **more)


def drop(server, name):
    return server.post("/v1/unload_lora_adapter", lora_name=name)


def error_of(server, name, model, prompt=PROMPT * 3):
    return score_error(model, server.complete(prompt, model=name, **SCORED).choices[0], prompt)


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("llama", []),
        ("qwen3_moe", []),
        ("llama", ["--mesh", "pipeline=2,model=2"]),
        ("qwen3_moe", ["--mesh", "expert=2"]),
        ("llama", ["--device", "xla-cpu"]),
    ],
    ids=str,
)
def test_a_loaded_adapter_is_pefts(shoal, tiny_model, tmp_path, family, flags):
    base = tiny_model(family)
    wide = save_from_peft(base, tmp_path / "wide")
    narrow = save_from_peft(base, tmp_path / "narrow", r=2, target_modules=["q_proj", "v_proj"])
    dora = save_from_peft(base, tmp_path / "dora", use_dora=True, target_modules=["o_proj"])
    with Server(shoal, base, "--name", "base", "--adapter-dir", tmp_path, *flags) as server:
        load(server, "wide")
        load(server, "other", "narrow")
        models = {"base": reference.load(base), "wide": wide, "other": narrow}
        assert [each.id for each in server.client.models.list()] == list(models)
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda name: server.complete(PROMPT, model=name, **SCORED), models))
        for reply in replies:
            assert score_error(models[reply.model], reply.choices[0], PROMPT) < 1e-4

        assert error_of(server, "wide", wide) < 1e-4
        drop(server, "wide")
        with pytest.raises(openai.NotFoundError):
            server.complete("a", model="wide")
        # It takes the other's place, but none of its weights or cached prefixes.
        load(server, "wide", "dora")
        assert error_of(server, "wide", dora) < 1e-4
        load(server, "other", "wide", load_inplace=True)
        assert error_of(server, "other", wide) < 1e-4


def test_an_answer_keeps_the_adapter_that_it_began_with(shoal, tiny_model, tmp_path):
    base = tiny_model(max_position_embeddings=4096)
    save_from_peft(base, tmp_path / "first")
    save_from_peft(base, tmp_path / "second", r=2)
    with Server(shoal, base, "--adapter-dir", tmp_path) as server:
        load(server, "first")
        asked = {"model": "first", "max_tokens": 4000, "temperature": 1, "seed": 1, "extra_body": NO_EOS}
        expected = server.complete("a", **asked).choices[0].text
        stream = server.complete("a", **asked, stream=True)
        drop(server, "first")
        shutil.rmtree(tmp_path / "first")
        load(server, "first", "second")
        assert "".join(chunk.choices[0].text for chunk in stream) == expected


def test_only_adapters_within_the_folder_are_loaded(shoal, tiny_model, tmp_path):
    inside, outside = tmp_path / "open", tmp_path / "opened"
    save_from_peft(tiny_model(), outside)
    save_from_peft(tiny_model(), inside / "good")
    save_from_peft(tiny_model("qwen3"), inside / "misfit")
    (inside / "link").symlink_to(outside)
    shutil.copytree(tiny_model(), inside / "whole")
    with Server(shoal, tiny_model(), "--name", "base", "--adapter-dir", inside) as server:
        refusals = dict.fromkeys(
            [outside, "../opened", "link", "org/name", "good@../../opened"], "no run or adapter"
        )
        for path, cause in (refusals | {"misfit": "_proj", "whole": "no run or adapter"}).items():
            with pytest.raises(openai.BadRequestError, match=cause):
                load(server, "new", path)
        load(server, "new", inside / "good")
        with pytest.raises(openai.BadRequestError, match="is taken"):
            load(server, "new", "good")
        with pytest.raises(openai.BadRequestError, match="started with"):
            drop(server, "base")
    with (
        Server(shoal, tiny_model()) as server,
        pytest.raises(openai.PermissionDeniedError, match="--adapter-dir"),
    ):
        load(server, "new", inside / "good")


def test_an_unfinished_run_is_served_at_its_newest_checkpoint(shoal, tiny_model, tmp_path):
    def scores(server, name):
        return server.complete(PROMPT, model=name, **SCORED).choices[0].logprobs.token_logprobs

    data, run = write_jsonl(tmp_path / "rows.jsonl", [{"text": PROMPT}]), tmp_path / "runs" / "going"
    flags = ["--lora", 2, "--steps", 10**7, "--lr", 0.01, "--warmup", 0, "--save-every", 50, "--threads", 1]
    with shoal.start(
        "train", tiny_model(), "--data", data, "--out", run, *flags, stderr=subprocess.DEVNULL
    ) as job:
        try:
            wait_until(lambda: any(run.glob("checkpoints/*[0-9]")), "a checkpoint")
        finally:
            job.send_signal(signal.SIGINT)
            job.wait(PATIENCE)
    newest = max(int(folder.name.rpartition("_")[2]) for folder in run.glob("checkpoints/*[0-9]"))
    assert not (run / "model").exists()
    with Server(shoal, f"{run}@{newest}") as server:
        expected = scores(server, "any")
    with Server(shoal, run) as server:
        assert scores(server, "any") == expected
    with Server(shoal, tiny_model(), "--name", "base", "--adapter-dir", run.parent) as server:
        load(server, "going")
        shutil.rmtree(run)
        assert scores(server, "going") == pytest.approx(expected, abs=1e-4)
        assert scores(server, "base") != pytest.approx(expected, abs=1e-2)
