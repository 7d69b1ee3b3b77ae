"""Ranks that drive XLA's devices: stages, launched hosts and a cluster's nodes, beside one CPU."""

import itertools

import pytest
from clusters import streamed_tokens, tokens_of
from command import step_metrics, write_jsonl
from launching import Ranks
from runs import steps_logged, write_sums
from serving import Server
from teaching import ANSWERED, PAIRS
from xla_runs import (
    EIGHT_EXPERTS,
    EIGHT_HEADS,
    JOB,
    QUICK_FLAGS,
    XLA,
    assert_same_run,
    check_agreement,
    quick_compiler,
    rows,
    train,
)

TWO_LAYERS = {**EIGHT_HEADS, "num_hidden_layers": 2}
PROMPTS = ["One", "Two and", "Three and then " * 5]


@pytest.mark.parametrize(
    ("family", "config", "layout", "flags"),
    [
        (
            "llama",
            {**TWO_LAYERS, "tie_word_embeddings": True},
            ["--mesh", "pipeline=3", "--stage-layers", "1,0,1"],
            ["--dropout", 0.1],
        ),
        (
            "llama",
            TWO_LAYERS,
            ["--mesh", "pipeline=2,fsdp=2,model=2"],
            ["--valid-fraction", 0.25, "--recompute", "full"],
        ),
        (
            "mixtral",
            {**EIGHT_EXPERTS, "num_hidden_layers": 2},
            ["--mesh", "pipeline=2,expert=2", "--host-mesh", "data=2"],
            [],
        ),
        ("gemma4_text", {}, ["--mesh", "pipeline=2", "--pipeline-schedule", "gpipe"], ["--lora", 4]),
    ],
)
def test_a_pipeline_of_devices_agrees_with_cpu(train, tiny_model, family, config, layout, flags):
    check_agreement(train, tiny_model(family, **config), flags, layout)


@pytest.mark.parametrize("objective", ["dpo", "distill"])
def test_stages_of_devices_share_a_second_model(shoal, tiny_model, tmp_path, objective):
    data = write_jsonl(tmp_path / "rows.jsonl", PAIRS if objective == "dpo" else ANSWERED)
    job = [
        "train",
        tiny_model("llama", **TWO_LAYERS),
        "--data",
        data,
        "--steps",
        3,
        "--batch-size",
        4,
        "--lr",
        1e-3,
    ]
    job += ["--precision", "f32", *(["--teacher", tiny_model("qwen3")] if objective == "distill" else [])]
    shoal(*job, "--out", tmp_path / "cpu")
    shoal(*job, "--out", tmp_path / "xla", *XLA, "--mesh", "pipeline=2")
    assert step_metrics(tmp_path / "xla") == pytest.approx(step_metrics(tmp_path / "cpu"), abs=1e-4)


def test_replicas_on_devices_merge_as_the_cpus_do(train, tiny_model):
    job = [tiny_model("llama", **EIGHT_HEADS), "--mesh", "data=2", "--sync-every", 2, "--adam-eps", 1e-4]
    assert step_metrics(train("xla", *job, *XLA)) == pytest.approx(step_metrics(train("cpu", *job)), rel=1e-4)


def test_a_pipeline_of_devices_serves_the_cpus_tokens(shoal, tiny_model):
    def answers(*flags):
        with Server(shoal, tiny_model("llama", **TWO_LAYERS), "--precision", "f32", *flags) as server:
            return [
                each.text for each in server.complete(prompt=PROMPTS, max_tokens=12, temperature=0).choices
            ]

    assert answers(*XLA, "--mesh", "pipeline=2,model=2") == answers()


def test_a_plan_compiles_each_stage(shoal, tiny_model):
    job = ["plan", "train", tiny_model("llama", num_hidden_layers=4), *XLA, "--compile", "--seq-len", 64]
    whole, staged = shoal.json(*job), shoal.json(*job, "--mesh", "pipeline=2", "--micro-batch", 1)
    assert (staged["ranks"], staged["mesh"]) == (2, "pipeline=2")
    assert {"stage-1-update", "stage-2-update"} <= {program["name"] for program in staged["programs"]}
    assert staged["peak_bytes"] < whole["peak_bytes"]


@pytest.mark.parametrize(
    "layout",
    [["--host-mesh", "data=2", "--mesh", "fsdp=4"], ["--mesh", "pipeline=2,data=2,fsdp=2"]],
    ids=["data", "pipeline"],
)
def test_two_launched_hosts_of_four_devices_agree_with_cpu(shoal, train, tiny_model, rows, tmp_path, layout):
    model = tiny_model("llama", **TWO_LAYERS)
    job = ["--data", rows, *itertools.chain(*JOB.items()), "--adam-eps", 1e-4, "--out", tmp_path / "xla"]
    with Ranks(shoal, 2, "train", model, *job, *XLA, *layout) as ranks:
        assert "8 x xla-cpu" in ranks.finish_all()[1]
    assert_same_run(tmp_path / "xla", train("cpu", model, "--adam-eps", 1e-4))

    asking = ["run", tmp_path / "xla", "One", "--temperature", 0, "--max-tokens", 12]
    with Ranks(shoal, 2, *asking, *XLA, *layout) as ranks:
        assert ranks.finish_all()[0] == shoal(*asking, "--precision", "f32").stdout


def test_one_program_over_several_hosts_is_refused(shoal, tiny_model, rows):
    with Ranks(shoal, 2, "eval", tiny_model(), "--data", rows, *XLA, "--mesh", "fsdp=4") as ranks:
        assert "stay within a process" in ranks.finish(0, status=2)[1]


@pytest.fixture
def mixed(lan, tmp_path_factory):
    """A leader, then a CPU between two devices, and their nodes."""
    env = {"XLA_FLAGS": QUICK_FLAGS, "SHOAL_XLA_CACHE": str(tmp_path_factory.getbasetemp() / "xla")}
    here, *hosts = lan.add("here", "a", "b", "c")
    nodes = [host.lend("--memory", "300MB", *([] if host.name == "b" else XLA), env=env) for host in hosts]
    return here, hosts, nodes


STAGES = ["--precision", "f32", "--memory", "1MB", "--layer-split", "a=1,b=2,c=1"]


@pytest.mark.parametrize(
    "placing", [STAGES, ["--precision", "f32", "--mesh", "data=-1"]], ids=["stages", "replicas"]
)
def test_a_mixed_cluster_that_loses_a_device_has_one_cpus_losses(shoal, mixed, tiny_model, tmp_path, placing):
    here, hosts, nodes = mixed
    model = tiny_model(num_hidden_layers=4, tie_word_embeddings=True)
    job = ["train", model, "--data", write_sums(tmp_path / "rows.jsonl"), "--steps", 24, "--batch-size", 4]
    job += ["--lr", 1e-3, "--dropout", 0.1, "--save-every", 4]
    shoal(*job, "--precision", "f32", "--threads", 1, "--out", tmp_path / "alone")
    listed = here.start("nodes").finish()["nodes"]
    assert [node["device"] for node in listed] == ["xla-cpu", "cpu", "xla-cpu"]
    hosts[1].slow_down("16mbit")  # so that the job is still running when the fault comes
    leader = here.lead(*job, *placing, "--out", tmp_path / "run")
    leader.wait_for(lambda: steps_logged(tmp_path / "run") >= 6)
    nodes[0].kill()
    hosts[1].slow_down("1gbit")
    leader.says("lost a")
    assert leader.finish()["finished"]
    assert step_metrics(tmp_path / "run") == pytest.approx(step_metrics(tmp_path / "alone"), abs=1e-4)


def test_a_mixed_cluster_that_loses_a_device_has_one_cpus_tokens(mixed, tiny_model):
    here, hosts, nodes = mixed
    model = tiny_model(num_hidden_layers=4, tie_word_embeddings=True)
    url = here.start("serve", model, "--precision", "f32", "--threads", 1, "--port", 0).ready()["url"]
    expected = [tokens_of(here, url, prompt, 100) for prompt in PROMPTS]
    server = here.lead("serve", model, *STAGES, "--port", 0, "--max-batch", 4)
    url = server.ready()["url"]
    hosts[1].slow_down("500kbit")
    streams = [streamed_tokens(here, url, prompt, 100) for prompt in PROMPTS]
    before = [list(itertools.islice(stream, 8)) for stream in streams]
    nodes[2].kill()
    hosts[1].slow_down("1gbit")
    server.says("lost c")
    assert [first + list(rest) for first, rest in zip(before, streams, strict=True)] == expected


def test_a_profile_times_operations_apart_and_then_steps_whole(shoal, train, tiny_model, tmp_path):
    job = [tiny_model("llama", **EIGHT_HEADS), "--steps", 8, "--adam-eps", 1e-4]
    done = train("xla", *job, *XLA, "--mesh", "fsdp=2", "--profile")
    assert_same_run(done, train("cpu", *job))
    asking = ["run", job[0], "One", "--max-tokens", 9, "--temperature", 0, *XLA, "--profile"]
    profile = shoal.json(*asking)["profile"]
    operations = {each["name"]: each for each in profile["steps"]["median"]["operations"]}
    assert operations["cached_attention"]["calls"] == 1 and operations["linear"]["share_of_limit"] > 0
    assert profile["device"] == "xla-cpu" and profile["whole_step_seconds"] > 0
