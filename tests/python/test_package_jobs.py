"""load, evaluate, export and plan in Python, against the command."""

import dataclasses
import os
import pickle
import signal

import pytest
from command import read_jsonl
from in_process import ROOT

import shoal as api

CHATS = ROOT / "examples" / "reminders.jsonl"


def test_answers_are_those_of_the_command(shoal, tiny_model):
    model = api.load(tiny_model(), max_tokens=12)
    assert (
        model.generate("Hi").token_ids
        == shoal.json("run", tiny_model(), "Hi", "--max-tokens", 12)["token_ids"]
    )
    assert model.generate([{"role": "user", "content": "Hi"}]).text == model.generate("Hi").text

    sampling = {"raw": True, "temperature": 1.5, "seed": 3, "max_tokens": 30}
    wanted = shoal.json(
        "run", tiny_model(), "Hi", "--raw", "--temperature", 1.5, "--seed", 3, "--max-tokens", 30
    )
    pieces = list(model.stream("Hi", **sampling))
    assert len(pieces) > 5 and "".join(pieces) == wanted["text"]


def test_a_stream_can_be_left_and_its_errors_are_raised(tiny_model):
    model = api.load(tiny_model())
    before = model.generate("Hi", max_tokens=5).token_ids
    for _ in model.stream("Hi", max_tokens=200):
        break
    assert model.generate("Hi", max_tokens=5).token_ids == before
    with pytest.raises(api.InputError, match="context"):
        list(model.stream("x" * 1000))
    with pytest.raises(api.InputError, match="threads cannot be set"):
        model.generate("Hi", threads=1)


def test_scores_are_those_of_the_command(shoal, tiny_model):
    wanted = shoal.json("eval", tiny_model(), "--data", CHATS)
    for data in (CHATS, iter(read_jsonl(CHATS))):
        scores = dataclasses.asdict(api.evaluate(tiny_model(), data=data))
        assert scores == {name: wanted.get(name) for name in scores}


def test_ctrl_c_ends_an_evaluation(tiny_model):
    def endless():
        os.kill(os.getpid(), signal.SIGINT)
        while True:
            yield "more text"

    with pytest.raises(KeyboardInterrupt):
        api.evaluate(tiny_model(), data=endless())


def test_an_export_is_that_of_the_command(shoal, tiny_model, tmp_path):
    shoal("export", tiny_model(), "--format", "hf", "--out", tmp_path / "command")
    written = api.export(tiny_model(), tmp_path / "python", format="hf")
    assert (written / "model.safetensors").read_bytes() == (
        tmp_path / "command/model.safetensors"
    ).read_bytes()
    with pytest.raises(api.InputError, match="python"):
        api.export(tiny_model(), written, format="hf")


def test_keywords_are_laid_over_a_recipe_file():
    recipe = api.Recipe.from_file(
        ROOT / "recipes/moe-small.toml", "workstation", lr=0.5, config={"hidden_size": 64}
    )
    assert (recipe.settings["batch_size"], recipe.settings["lr"]) == (32, 0.5)
    assert '"hidden_size":64' in recipe.settings["config"] and "mixtral" in recipe.settings["config"]


def test_a_keyword_that_the_job_would_ignore_is_refused(tiny_model, tmp_path):
    for job, key in [(api.load, "lora"), (api.evaluate, "steps"), (api.Trainer, "top_k"), (api.plan, "port")]:
        with pytest.raises(api.InputError, match=f"{key} .* has no effect"):
            job(tiny_model(), **{key: 4})
    assert api.load(api.Recipe(tiny_model(), lora=4)).generate("Hi", max_tokens=1).token_ids
    for settings, cause in [({"lr": float("nan")}, "lr must be finite"), ({"hardware": "a"}, "from_file")]:
        with pytest.raises(api.InputError, match=cause):
            api.Recipe(**settings)
    for key in ("losses", "callbacks"):
        with pytest.raises(TypeError, match="is not a shoal"):
            api.Trainer(tiny_model(), data=CHATS, out=tmp_path / "run", **{key: [print]})
    assert not (tmp_path / "run").exists()


def test_settings_may_be_pythons_own_values(tiny_model):
    settings = {"mesh": {"fsdp": 2}, "memory": 4e9, "lora": 2, "lora_targets": {"q_proj"}}
    plan = api.plan(tiny_model(), shard={"q_proj": api.PartitionSpec(None, "fsdp")}, **settings)
    assert (plan["mesh"], plan["budget_bytes"]) == ("fsdp=2", 4e9)
    marked = api.mark_sharding(api.Recipe(), api.Mesh(fsdp=2), (None, "fsdp"), parameters="q_proj")
    assert marked.settings["shard"] == ["q_proj=(none, fsdp)"]


def test_recipes_and_meshes_can_be_sent_to_another_process(tiny_model):
    recipe = api.Recipe(tiny_model(), data=read_jsonl(CHATS)[:2], config={"rms_norm_eps": 0.1}, seq_len=200)
    copy = pickle.loads(pickle.dumps(recipe))
    assert copy.settings == recipe.settings
    assert api.evaluate(copy) == api.evaluate(recipe)
    mesh = api.Mesh.hybrid((2, 2), (1, 2), hosts=2, ranks_per_host=4)
    assert pickle.loads(pickle.dumps(mesh)) == mesh != api.Mesh((2, 4))


@pytest.mark.parametrize("job", ["train", "serve"])
def test_a_plan_is_that_of_the_command(job, shoal, tiny_model):
    wanted = shoal.json("plan", job, tiny_model(), "--mesh", "model=2")
    got = api.plan(tiny_model(), job, mesh=api.Mesh(model=2))
    assert got.keys() == wanted.keys() and got["ranks"] == wanted["ranks"]
    assert got["peak_bytes"] == pytest.approx(wanted["peak_bytes"], rel=0.01)
