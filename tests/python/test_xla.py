"""`--device xla-cpu` beside `--device cpu`, on one virtual device and on eight."""

import concurrent.futures
import functools
import re
import subprocess

import numpy as np
import pytest
from command import step_metrics, write_jsonl
from serving import Server
from tiny_models import FAMILIES
from xla_runs import (
    EIGHT_EXPERTS,
    EIGHT_HEADS,
    QUICK_FLAGS,
    XLA,
    assert_same_run,
    check_agreement,
    quick_compiler,
    rows,
    train,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_five_steps_agree_with_cpu(train, tiny_model, family):
    check_agreement(train, tiny_model(family, **({"sliding_window": 6} if family == "mistral" else {})))


@pytest.mark.parametrize(
    ("family", "config", "mesh", "flags"),
    [
        ("llama", EIGHT_HEADS, "data=8", ["--dropout", 0.1]),
        ("llama", EIGHT_HEADS, "data=2,fsdp=2,model=2", ["--valid-fraction", 0.25, "--recompute", "light"]),
        ("mixtral", EIGHT_EXPERTS, "data=2,expert=4", ["--capacity-factor", 1.0, "--z-loss", 0.01]),
        ("mixtral", EIGHT_EXPERTS, "expert=2,seq=2,model=2", ["--lora", 4, "--micro-batch", 2]),
        ("granitemoehybrid", {"num_local_experts": 2}, "expert=2,fsdp=2,model=2", []),
        ("qwen3_next", {}, "expert=2,fsdp=2,model=2", []),
        ("gpt2", {"n_layer": 1}, "fsdp=2,seq=2,model=2", ["--recompute", "full", "--offload", "all"]),
    ],
)
def test_five_steps_on_eight_devices_agree_with_cpu(train, tiny_model, family, config, mesh, flags):
    check_agreement(train, tiny_model(family, **config), flags, ["--mesh", mesh])


def test_large_products_see_the_weights_of_the_step_before(shoal, tiny_model, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": list(range(n, n + 90))} for n in range(8)])
    job = [tiny_model("gpt2", n_embd=128, n_layer=1), "--data", rows, "--steps", 2, "--lr", 1e-3]
    for device in ("cpu", "xla-cpu"):
        shoal("train", *job, "--precision", "f32", "--device", device, "--out", tmp_path / device)
    assert step_metrics(tmp_path / "xla-cpu") == pytest.approx(step_metrics(tmp_path / "cpu"), rel=1e-4)


def test_a_quantised_base_has_the_values_that_it_has_on_cpu(train, tiny_model):
    """But only cpu rounds the inputs of its products too."""
    job = [tiny_model("llama", **EIGHT_HEADS), "--lora", 4]
    found = step_metrics(train("xla", *job, "--quantize", "int4", *XLA, "--mesh", "fsdp=2,model=4"))
    assert found == pytest.approx(step_metrics(train("cpu", *job, "--quantize", "int4")), rel=1e-3)
    assert found != pytest.approx(step_metrics(train("exact", *job)), rel=1e-3)


def test_a_run_from_scratch_in_bf16_stays_near_cpu(train, tiny_model):
    flags = [tiny_model("llama", **EIGHT_HEADS), "--from-scratch", "--precision", "bf16"]
    found, expected = train("xla", *flags, *XLA, "--mesh", "fsdp=2"), train("cpu", *flags)
    assert step_metrics(found) == pytest.approx(step_metrics(expected), rel=1e-3)


def test_a_checkpoint_from_either_backend_resumes_on_the_other(train, tiny_model):
    job = [
        tiny_model("mixtral", **EIGHT_EXPERTS),
        "--adam-eps",
        1e-4,
        "--capacity-factor",
        1.0,
        "--z-loss",
        0.01,
    ]
    for steps, device in [(2, []), (4, [*XLA, "--mesh", "data=2,expert=4"]), (5, [])]:
        resumed = train("resumed", *job, "--steps", steps, *device)
    assert_same_run(resumed, train("cpu", *job))


def test_later_steps_and_later_runs_compile_nothing(train, tiny_model, tmp_path):
    def programs_after(name, steps):
        flags = [*XLA, "--steps", steps, "--micro-batch", 8]
        train(name, tiny_model("llama", **EIGHT_HEADS), *flags, env={"SHOAL_XLA_CACHE": tmp_path / "cache"})
        return {file.name: file.stat().st_ino for file in (tmp_path / "cache").iterdir()}

    assert programs_after("one", 1) == programs_after("five", 5)


def tokens_of_programs(dumps):
    """The size of the pass in each dumped program that runs the model."""
    texts = [file.read_text() for file in dumps.glob("*before_optimizations.txt")]
    return [
        max(map(int, re.findall(r"s32\[(\d+)\]\S* parameter", text))) for text in texts if " dot(" in text
    ]


@pytest.mark.parametrize("mesh", [[], ["--mesh", "data=2"]], ids=["one", "two"])
@pytest.mark.parametrize("kind", ["ragged", "packed"])
def test_150_uneven_steps_make_few_programs_and_none_above_the_plan(shoal, tiny_model, tmp_path, kind, mesh):
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(3.5, 1, 1200), 4, 250).astype(int)
    texts = ["".join(random.choice(list("abcdefg "), length)) for length in lengths]
    rows = [{"text": text} if kind == "packed" else {"prompt": "a", "completion": text} for text in texts]
    job = [tiny_model("llama", **EIGHT_HEADS), "--data", write_jsonl(tmp_path / "rows.jsonl", rows), *XLA]
    job += ["--steps", 150, "--batch-size", 8, "--seq-len", 256, "--valid-fraction", 0, *mesh]
    plan = shoal.json("plan", "train", *job, "--compile")
    env = {"XLA_FLAGS": f"{QUICK_FLAGS} --xla_dump_to={tmp_path / 'dumps'}", "SHOAL_XLA_CACHE": ""}
    shoal("train", *job, "--out", tmp_path / "run", env=env)
    tokens = tokens_of_programs(tmp_path / "dumps")
    assert 1 <= len(tokens) <= 4
    assert {count // plan["ranks"] for count in tokens} <= set(plan["pass_tokens"])


def test_steps_that_are_not_finite_change_nothing_and_end_the_run(train, tiny_model, tmp_path):
    train("run", tiny_model("llama", **EIGHT_HEADS), *XLA, "--lr", 1e30, "--max-skipped-steps", 2, status=1)
    assert step_metrics(tmp_path / "run", "step") == [1, 2, 3]


def test_evaluation_agrees_with_cpu(shoal, tiny_model, rows):
    evaluate = functools.partial(shoal.json, "eval", tiny_model("llama", **EIGHT_HEADS), "--data", rows)
    assert evaluate(*XLA, "--mesh", "data=2,model=2") == pytest.approx(
        evaluate("--precision", "f32"), rel=1e-5
    )


def test_evaluation_under_a_budget_reads_a_stream(shoal, tiny_model, rows):
    job = ["eval", tiny_model("llama", **EIGHT_HEADS), *XLA]
    streamed = shoal.json(*job, "--data", "-", "--memory", "1GB", input=rows.read_text())
    assert streamed == pytest.approx(shoal.json(*job, "--data", rows), rel=1e-5)


def test_one_long_row_does_not_pad_every_pass_of_an_evaluation(shoal, tiny_model, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": [5] * n} for n in [250] + [20] * 100])
    env = {"XLA_FLAGS": f"{QUICK_FLAGS} --xla_dump_to={tmp_path / 'dumps'}", "SHOAL_XLA_CACHE": ""}
    shoal("eval", tiny_model("llama", **EIGHT_HEADS), "--data", rows, *XLA, "--memory", "1GB", env=env)
    # Only the rehearsal is of eight long rows.
    *run, rehearsed = sorted(tokens_of_programs(tmp_path / "dumps"))
    assert rehearsed == 2048 and 0 < max(run) <= 512


def test_evaluation_keeps_to_its_memory(shoal, tiny_model, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": [n + 3] * 250} for n in range(8)])
    job = ["eval", tiny_model("llama", **EIGHT_HEADS, intermediate_size=4096), "--data", rows, *XLA]
    assert "a pass needs" in shoal.refuses(*job, "--memory", "30MB", "--micro-batch", 8)
    assert shoal.json(*job, "--memory", "30MB") == pytest.approx(shoal.json(*job), rel=1e-5)
    assert "a pass needs" in shoal.refuses(*job, "--memory", "1MB")


@pytest.mark.parametrize(
    ("family", "config", "flags"),
    [
        ("mixtral", EIGHT_EXPERTS, ["--mesh", "expert=2,model=2"]),
        ("mistral", {**EIGHT_HEADS, "sliding_window": 40}, []),
        ("qwen3_5_text", {}, ["--mesh", "model=2"]),
    ],
)
def test_a_server_answers_as_on_cpu(shoal, tiny_model, family, config, flags):
    requests = [
        {"prompt": "a long prompt " * 12, "temperature": 0},
        {"prompt": "b", "temperature": 0, "logprobs": 2, "frequency_penalty": 0.5},
        {"prompt": "c d e", "temperature": 0.8, "top_p": 0.9, "seed": 1},
        {"prompt": "echo this", "temperature": 1, "seed": 2, "logprobs": 1, "echo": True},
    ]

    def answers(*more):
        arguments = [
            tiny_model(family, **config),
            "--max-batch",
            4,
            "--kv-dtype",
            "f32" if flags else "int8",
            *more,
        ]
        with Server(shoal, *arguments) as server, concurrent.futures.ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda each: server.complete(max_tokens=12, **each).choices[0], requests))

    for found, expected in zip(answers(*XLA, *flags), answers(), strict=True):
        assert found.text == expected.text
        if expected.logprobs:
            assert found.logprobs.token_logprobs[1:] == pytest.approx(
                expected.logprobs.token_logprobs[1:], abs=1e-3
            )


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_agree_with_cpu(shoal, tiny_model, family):
    job = [
        "run",
        tiny_model(family),
        "One",
        "--max-tokens",
        6,
        "--temperature",
        0,
        "--precision",
        "f32",
        "--speculate",
        "off",
    ]
    assert shoal(*job, *XLA).stdout == shoal(*job).stdout


def test_devices_are_listed_with_what_to_install(shoal):
    devices = {device["name"]: device for device in shoal.json("devices")["devices"]}
    assert devices["cpu"]["available"] and devices["xla-cpu"]["pjrt_version"] == "0.81"
    for name, package in [("cuda", "jax-cuda13-pjrt"), ("tpu", "libtpu")]:
        assert devices[name]["available"] or f"pip install {package}" in devices[name]["reason"]


def test_what_a_device_cannot_do_is_refused_by_name(shoal, tiny_model, rows, tmp_path):
    def refusal(*flags, family="llama", **env):
        return shoal.refuses(
            "train", tiny_model(family), "--data", rows, "--out", tmp_path / "run", *XLA, *flags, env=env
        )

    assert "cannot span hosts" in refusal("--mesh", "pipeline=2", "--host-mesh", "fsdp=2")
    assert "no experts" in refusal("--mesh", "expert=2")
    assert "must divide the model's 4 experts" in refusal("--mesh", "expert=3", family="mixtral")
    assert "does not exist" in refusal(SHOAL_PJRT_PLUGIN=tmp_path / "none.so")
    assert "cannot be loaded" in refusal(SHOAL_PJRT_PLUGIN=rows)
    for major, minor in [(0, 40), (1, 0)]:
        source = f"struct {{ long sizes[4]; int major, minor; }} api = {{{{0}}, {major}, {minor}}};"
        source += "void* GetPjrtApi() { return &api; }"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "plugin.so"],
            input=source.encode(),
            check=True,
        )
        assert f"version {major}.{minor}" in refusal(SHOAL_PJRT_PLUGIN=tmp_path / "plugin.so")
    assert not (tmp_path / "run").exists()


@pytest.fixture
def as_cuda(shoal, monkeypatch):
    """Flags that have the CPU plugin run the programs that are written for a GPU."""
    plugin = next(each["plugin"] for each in shoal.json("devices")["devices"] if each["name"] == "xla-cpu")
    monkeypatch.setenv("SHOAL_PJRT_PLUGIN", plugin)
    return ["--device", "cuda"]


def test_the_accelerators_products_pass_the_operation_suite(driver, as_cuda):
    only = "--gtest_filter=*Linear*:*Quantiz*:Sample.*"
    assert "PASSED" in driver("backends_tests")(only, env={"SHOAL_TEST_DEVICE": "cuda"}).stdout


def test_the_accelerators_training_programs_agree_with_cpu(train, tiny_model, as_cuda):
    job = [tiny_model("mixtral", **EIGHT_EXPERTS), "--adam-eps", 1e-4]
    assert_same_run(train("cuda", *job, *as_cuda, "--mesh", "data=1"), train("cpu", *job))
    job += ["--lora", 4, "--quantize", "int4"]
    found, expected = train("cuda-int4", *job, *as_cuda, "--mesh", "data=1"), train("xla-int4", *job, *XLA)
    for key in ("loss", "grad_norm"):
        assert step_metrics(found, key) == pytest.approx(step_metrics(expected, key), rel=1e-4)


def test_the_accelerators_quantised_decoding_agrees_with_xla_cpu(shoal, tiny_model, as_cuda):
    def answer(*device):
        flags = ["--quantize", "int4", "--precision", "f32", "--mesh", "data=1", *device]
        with Server(shoal, tiny_model("mixtral", **EIGHT_EXPERTS), *flags) as server:
            return server.complete(prompt="a prompt " * 20, max_tokens=8, temperature=0, logprobs=1).choices[
                0
            ]

    found, expected = answer(*as_cuda), answer(*XLA)
    assert found.text == expected.text
    assert found.logprobs.token_logprobs == pytest.approx(expected.logprobs.token_logprobs, abs=1e-4)


def test_the_accelerators_choices_hold_on_the_cpu_plugin(shoal, train, tiny_model, rows, tmp_path, as_cuda):
    """cuDNN's trial fails there, so this is also the fallback."""
    job = [tiny_model("llama", hidden_size=32, num_attention_heads=2, num_hidden_layers=1), "--data", rows]
    done = shoal("train", *job, "--steps", 2, *as_cuda, "--out", tmp_path / "cuda")
    assert "in bf16" in done.stderr and "cuDNN's attention cannot be used" in done.stderr
    assert step_metrics(tmp_path / "cuda")[0] == pytest.approx(
        step_metrics(train("cpu", job[0]))[0], rel=0.01
    )
