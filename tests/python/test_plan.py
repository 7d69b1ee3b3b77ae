"""`shoal plan`, and the choices that `train` and `serve` make from it."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from command import environment, step_metrics, write_jsonl
from conftest import ROOT
from serving import Server

TOPOLOGIES = ROOT / "examples" / "topologies"
WORKSTATION = ["--topology", TOPOLOGIES / "workstation.toml"]
ACCELERATORS = ["--topology", TOPOLOGIES / "accelerators-64.toml"]
# Little to compute, and much to keep for the backward pass.
NARROW = {
    "model_type": "llama",
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 1024,
    "num_hidden_layers": 12,
    "num_attention_heads": 2,
}
LARGE = {
    **NARROW,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "intermediate_size": 14336,
    "dtype": "bfloat16",
}
# A child's peak starts from its parent's, so a small process starts the one that is measured.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=2)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


def config_file(folder, config):
    (folder / "shape.json").write_text(json.dumps(config))
    return folder / "shape.json"


@pytest.fixture
def narrow(tmp_path):
    """The arguments of a job whose activations take about 200 MB."""
    data = write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": list(range(n, n + 256))} for n in range(4)])
    flags = ["--from-scratch", "--batch-size", 4, "--steps", 1, "--precision", "f32", "--threads", 1]
    return [config_file(tmp_path, NARROW), "--data", data, *flags]


def peak_rss(shoal, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *shoal.argv(arguments)],
        capture_output=True,
        text=True,
        env=environment({}),
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout), done.stderr


def test_memory_by_kind_and_operations_are_what_arithmetic_says(shoal, tmp_path):
    job = ["plan", "train", config_file(tmp_path, LARGE), *WORKSTATION, "--seq-len", 64, "--batch-size", 2]
    plan = shoal.json(*job)
    count, memory = plan["parameters"], plan["memory"]
    assert count == 12 * (4 * 4096**2 + 3 * 4096 * 14336 + 2 * 4096) + 2 * 300 * 4096 + 4096
    state = [memory[kind] / count for kind in ("weights", "gradients", "optimizer")]
    assert state == pytest.approx([2, 4, 12], rel=0.001)
    assert plan["peak_bytes"] == sum(memory.values())
    assert plan["operations_per_step"] == pytest.approx(6 * count * 128, rel=0.01)
    assert (plan["fits"], plan["ranks"], plan["precision"]) == (True, 1, "bf16")

    lean = shoal.json(*job, "--optimizer", "lean")["memory"]
    assert lean["weights"] + lean["gradients"] + lean["optimizer"] == pytest.approx(10 * count, rel=0.001)
    assert shoal.json(*job, "--lora", 1, "--quantize", "int4")["memory"]["weights"] == pytest.approx(
        count * 4.5 / 8, rel=0.01
    )
    assert "tokens a second" in shoal(*job, "--steps", 100).stdout


def test_train_fits_each_budget_as_planned_with_the_same_result(shoal, narrow, tmp_path):
    seen, losses = [], []
    for megabytes in (400, 150, 85, 72):
        job = [*narrow, "--memory", f"{megabytes}MB"]
        plan = shoal.json("plan", "train", *job, *WORKSTATION)
        run = tmp_path / str(megabytes)
        peak, said = peak_rss(shoal, "train", *job, "--out", run)
        assert f"Chose {plan['flags']}" in said
        assert peak <= megabytes * 1e6
        assert plan["peak_bytes"] == pytest.approx(peak, rel=0.1, abs=15e6)
        recipe = tomllib.loads((run / "recipe.toml").read_text())
        seen.append((recipe["micro_batch"], recipe["recompute"][-1].split("=")[-1]))
        losses.append(step_metrics(run, "grad_norm"))
    assert seen == [(4, "off"), (2, "off"), (1, "light"), (1, "full")]
    assert losses == [pytest.approx(losses[0], rel=1e-5)] * 4

    # The micro-batch that was chosen the first time gives way.
    said = shoal("train", *narrow, "--steps", 2, "--memory", "150MB", "--out", tmp_path / "400").stderr
    assert "Chose --micro-batch 2" in said


def test_a_job_that_cannot_fit_is_refused_with_flags_that_do(shoal, narrow, tmp_path):
    job = [
        "train",
        *narrow,
        "--out",
        tmp_path / "run",
        "--memory",
        "100MB",
        "--micro-batch",
        4,
        "--recompute",
        "off",
        "--offload",
        "off",
    ]
    refusal = shoal.refuses(*job)
    assert re.search(r"needs \d+ MB .*activations.*--memory allows 100 MB", refusal)
    assert not (tmp_path / "run").exists()
    assert "warning: this job needs" in shoal(*job, "--force").stderr
    shoal(*job, *re.search(r"would fit with (.*?) \(", refusal)[1].split())

    for command in (["train", "--seq-len", 512], ["serve"]):
        large = ["plan", *command, config_file(tmp_path, LARGE), *WORKSTATION, "--memory", "4GB"]
        plan = shoal.json(*large)
        assert not plan["fits"]
        assert "--quantize int8" in plan["verdict"]
        assert all(shoal.json(*large, *remedy["flags"].split())["fits"] for remedy in plan["remedies"])


# Of the memory that is left; the rest is for requests.
FOR_CACHE = 2 / 3


def test_serve_sizes_its_cache(shoal, tiny_model):
    # Each thread takes memory, so the server must have as many as the plan.
    job = [tiny_model(), "--precision", "f32", "--threads", 1]
    plan = shoal.json("plan", "serve", *job, *WORKSTATION)
    assert plan["cache_tokens"] == 64 * 256
    assert plan["memory"]["kv_cache"] == 64 * 256 * 2 * 2 * 2 * 8 * 4
    job += ["--memory", plan["peak_bytes"] - plan["memory"]["kv_cache"] // 2]
    assert shoal.json("plan", "serve", *job, *WORKSTATION)["cache_tokens"] == pytest.approx(
        32 * 256 * FOR_CACHE, abs=64
    )
    halves = shoal.json(
        "plan", "serve", tiny_model(), *ACCELERATORS, "--precision", "f32", "--mesh", "pipeline=2,model=2"
    )
    assert [kind["memory"]["kv_cache"] for kind in halves["rank_kinds"]] == [
        plan["memory"]["kv_cache"] / 4
    ] * 2
    with Server(shoal, *job) as server:
        assert server.complete("a", max_tokens=2).usage.completion_tokens > 0
    assert "this job needs" in shoal.refuses("serve", tiny_model(), "--port", 0, "--memory", "1MB")


def test_sliding_windows_leave_memory_for_more_tokens(shoal, tiny_model):
    shape = {"num_hidden_layers": 6, "max_position_embeddings": 32768}
    windows = {"use_sliding_window": True, "sliding_window": 64}
    mixed = tiny_model(
        "qwen2", layer_types=5 * ["sliding_attention"] + ["full_attention"], **windows, **shape
    )
    full = tiny_model("qwen2", **shape)

    def plan(model, *flags):
        return shoal.json(
            "plan", "serve", model, "--precision", "f32", "--max-batch", 4, *WORKSTATION, *flags
        )

    whole = plan(mixed)
    layer_bytes = plan(full)["memory"]["kv_cache"] / (6 * 4 * 32768)
    # Six windows of three pages, and a step.
    assert whole["memory"]["kv_cache"] == (4 * 32768 + 5 * (6 * 96 + 512)) * layer_bytes
    budget = ["--memory", whole["peak_bytes"] - whole["memory"]["kv_cache"] // 4]
    fitted = plan(mixed, *budget)
    assert fitted["fits"]
    # The windows stay whole, and the full layer has the rest of half the cache.
    assert fitted["cache_tokens"] == (4 * 32768 - 5 * (6 * 96 + 512)) // 2
    assert fitted["cache_tokens"] > 4 * plan(full, *budget)["cache_tokens"]


def test_eval_and_run_keep_to_the_budget_too(shoal, tiny_model, narrow):
    for job in (["eval", tiny_model(), *narrow[1:3]], ["run", tiny_model(), "a", "--max-tokens", 1]):
        assert "this job needs" in shoal.refuses(*job, "--memory", "1MB")
        shoal(*job, "--memory", "1MB", "--force")


def test_meshes(shoal, tmp_path):
    job = [
        "plan",
        "train",
        config_file(tmp_path, LARGE),
        *ACCELERATORS,
        "--seq-len",
        1024,
        "--batch-size",
        64,
    ]

    def state(plan):
        return sum(plan["memory"][kind] for kind in ("weights", "gradients", "optimizer"))

    alone, copies, parts = (shoal.json(*job, "--mesh", mesh) for mesh in ("data=1", "data=-1", "fsdp=4"))
    assert (copies["ranks"], state(copies)) == (64, state(alone))
    assert copies["rank_kinds"][0]["sent_bytes"] == pytest.approx(
        2 * 4 * alone["parameters"] * 63 / 64, rel=0.01
    )
    assert state(parts) == pytest.approx(state(alone) / 4, rel=0.01)
    stages = shoal.json(*job, "--mesh", "pipeline=4", "--micro-batch", 8, "--stage-layers", "3,3,3,3")
    assert [kind["ranks"] for kind in stages["rank_kinds"]] == [[0], [1], [2], [3]]
    assert stages["idle_share"] == pytest.approx(3 / 11, abs=0.02)

    auto = shoal.json(*job, "--mesh", "auto", "--memory", "12GB")
    assert (auto["ranks"], auto["fits"]) == (64, True)
    assert (
        auto["tokens_per_second"]
        >= shoal.json(*job, "--mesh", "fsdp=64", "--memory", "12GB")["tokens_per_second"]
    )
    assert "has 64" in shoal.refuses(*job, "--mesh", "data=128")


def test_this_machine_is_measured_or_remembered(shoal, narrow, tmp_path):
    env = {"XDG_CACHE_HOME": tmp_path}
    said = shoal("train", *narrow, "--mesh", "auto", "--out", tmp_path / "run", env=env).stderr
    assert "Chose --mesh data=1" in said
    kept = list(tmp_path.glob("shoal/calibration/*.json"))
    assert bool(kept) != ("busy" in said)
    if not kept:
        pytest.skip("a calibration is kept only on an idle machine")

    def plan_with(calibration):
        kept[0].write_text(calibration)
        return shoal.json("plan", "train", *narrow, env=env)

    slow, fast = (plan_with(f'{{"f32_gflops": {rate}, "memory_gb_per_second": 1000}}') for rate in (2, 4))
    assert slow["machine"]["f32_gflops"] == 2
    assert slow["seconds_per_step"] >= slow["operations_per_step"] / 2e9
    assert slow["seconds_per_step"] == pytest.approx(2 * fast["seconds_per_step"], rel=0.01)
    assert plan_with("damaged")["machine"]["f32_gflops"] not in (2, 4)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name = 'x'", "at least one [[hosts]]"),
        ("[[hosts]]\nmemory = '1GB'\nf32_gflop = 1", "did you mean 'f32_gflops'"),
        ("[[hosts]]\nmemory = 'much'\nf32_gflops = 1\nmemory_gb_per_second = 1", "must be a size"),
        ("[[hosts]]\ncount = 2\nmemory = '1GB'\nf32_gflops = 1\nmemory_gb_per_second = 1", "need a network"),
    ],
)
def test_a_bad_topology_is_refused(shoal, tmp_path, text, complaint):
    (tmp_path / "hosts.toml").write_text(text)
    assert complaint in shoal.refuses(
        "plan", "train", config_file(tmp_path, NARROW), "--topology", tmp_path / "hosts.toml"
    )


def test_ranks_on_unlike_hosts_are_not_said_to_share_memory(shoal, tiny_model):
    hosts = ["--topology", TOPOLOGIES / "home-network.toml", "--mesh", "pipeline=2"]
    plan = shoal.json("plan", "serve", tiny_model(), *hosts)
    assert plan["verdict"].startswith("fits: it needs")


def test_a_topology_is_placed_as_a_cluster_would_be(shoal, shared_data):
    job = ["plan", "serve", shared_data / "configs/Llama-3.1-70B-Instruct.json", "--quantize", "int4"]
    job += ["--topology", TOPOLOGIES / "home-network.toml"]
    for flags in ([], ["--mesh", "pipeline=3"], ["--cluster"]):
        plan = shoal.json(*job, *flags)
        nodes = {node["id"]: node for node in plan["nodes"]}
        assert plan["fits"] and plan["mesh"] == "pipeline=3"
        assert nodes["host-1"]["layers"][1] - nodes["host-1"]["layers"][0] > 40
        for name in ("host-2", "host-3"):
            assert 4e9 < nodes[name]["disk_bytes"] < nodes[name]["peak_bytes"] <= 12e9
            assert nodes[name]["loading_seconds"] >= nodes[name]["disk_bytes"] / 0.11e9
    assert "needs 5 machines" in shoal.refuses(*job, "--cluster", "--mesh", "pipeline=5")


def test_the_examples_load(shoal, tmp_path):
    for file in TOPOLOGIES.glob("*.toml"):
        assert shoal.json(
            "plan", "train", config_file(tmp_path, NARROW), "--topology", file, "--mesh", "data=-1"
        )["fits"]
