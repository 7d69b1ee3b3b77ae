"""Answers on a mesh are those of one rank."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from command import read_jsonl, step_metrics, write_jsonl
from serving import Server
from test_adapters import save_from_peft

PROMPTS = [("The tide is out. " * 12)[:length] for length in (1, 20, 33, 70, 200)]
BIG_ENOUGH = {"num_hidden_layers": 3, "num_key_value_heads": 3}
MODELS = {
    "dense": ("qwen2", BIG_ENOUGH),
    "moe": ("qwen3_moe", {"num_hidden_layers": 3}),
    "gpt2": ("gpt2", {}),
    "gemma": ("gemma3_text", {}),
    "shared_experts": ("granitemoehybrid", {"num_local_experts": 3}),
    "recurrent": ("qwen3_next", {}),
    "one_kv_head": ("llama", {"num_key_value_heads": 1}),
    "wide": ("mixtral", {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4}),
}


@pytest.fixture(scope="module")
def model(tiny_model):
    return lambda name: tiny_model(MODELS[name][0], **MODELS[name][1])


@pytest.fixture(scope="module")
def answers(shoal, tmp_path_factory):
    """The tokens of greedy answers to several prompts at once, and all the log-probabilities."""
    known = {}

    def ask(folder, *flags, names=("base",)):
        if (folder, *flags) in known:
            return known[folder, *flags]
        work = tmp_path_factory.mktemp("answers")
        options = {"max_tokens": 12, "temperature": 0, "logprobs": 1, "ignore_eos": True}
        bodies = [
            {"model": name, "prompt": prompt, "echo": len(prompt) == 70, **options}
            for prompt in PROMPTS
            for name in names
        ]
        rows = [
            {"custom_id": f"{i:02}", "url": "/v1/completions", "body": body} for i, body in enumerate(bodies)
        ]
        files = ["--data", write_jsonl(work / "in.jsonl", rows), "--out", work / "out.jsonl"]
        shoal("generate", folder, *files, "--name", "base", "--precision", "f32", *flags, timeout=120)
        records = sorted(read_jsonl(work / "out.jsonl"), key=lambda record: record["custom_id"])
        scores = [record["response"]["body"]["choices"][0]["logprobs"] for record in records]
        assert len(scores) == len(rows)
        known[folder, *flags] = (
            [each["tokens"] for each in scores],
            [value for each in scores for value in each["token_logprobs"] if value is not None],
        )
        return known[folder, *flags]

    return ask


def assert_same(found, expected, tolerance=1e-4):
    assert found[0] == expected[0]
    assert found[1] == pytest.approx(expected[1], abs=tolerance)


@pytest.mark.parametrize(
    ("name", "mesh", "kv_shard"),
    [
        *[(name, mesh, None) for name in ("dense", "moe") for mesh in ("data=2", "model=2", "pipeline=2")],
        ("dense", "model=3", "heads"),
        ("dense", "model=2", "batch"),
        ("dense", "pipeline=3", None),
        ("dense", "data=3,pipeline=2", None),
        ("dense", "pipeline=2,data=2,model=2", "heads"),
        ("dense", "pipeline=2,data=2,model=2", "batch"),
        ("moe", "expert=2", None),
        ("moe", "expert=3", None),
        ("moe", "data=2,expert=2", None),
        ("moe", "expert=2,model=3", None),
        ("moe", "pipeline=3,expert=2", None),
        ("moe", "pipeline=2,expert=2,model=2", "heads"),
        ("moe", "pipeline=2,expert=2,model=2", "batch"),
        ("gpt2", "pipeline=2,model=2", "heads"),
        ("gpt2", "model=3", "batch"),
        ("gemma", "pipeline=2,model=2", "heads"),
        ("gemma", "model=3", "batch"),
        ("shared_experts", "expert=2,model=2", None),
        ("recurrent", "pipeline=2,model=3", None),
        ("recurrent", "data=2,expert=2", None),
        ("one_kv_head", "model=2", None),
        ("one_kv_head", "pipeline=2,model=4", "heads"),
    ],
)
def test_greedy_tokens_are_those_of_one_rank(model, answers, name, mesh, kv_shard):
    flags = ["--mesh", mesh, *(["--kv-shard", kv_shard] if kv_shard else [])]
    assert_same(answers(model(name), *flags), answers(model(name)))


@pytest.mark.parametrize(
    ("name", "mesh", "kv_shard"),
    [
        ("dense", "pipeline=2,model=2", "batch"),
        ("moe", "expert=2,model=2", "heads"),
        ("gpt2", "model=2", "heads"),
    ],
)
def test_adapters_share_a_batch(model, answers, tmp_path, name, mesh, kv_shard):
    save_from_peft(model(name), tmp_path / "wide")
    save_from_peft(
        model(name), tmp_path / "narrow", r=2, target_modules=["c_attn" if name == "gpt2" else "o_proj"]
    )
    flags = ["--adapter", f"wide={tmp_path / 'wide'}", "--adapter", f"narrow={tmp_path / 'narrow'}"]
    names = ("base", "wide", "narrow")
    found = answers(model(name), *flags, "--mesh", mesh, "--kv-shard", kv_shard, names=names)
    assert_same(found, answers(model(name), *flags, names=names), 1e-3)


@pytest.mark.parametrize(
    "flags", [["--quantize", "int8"], ["--quantize", "int4", "--kv-dtype", "int8"]], ids=str
)
def test_quantised_weights(model, answers, flags):
    found = answers(model("wide"), *flags, "--mesh", "pipeline=2,expert=2,model=2")
    assert_same(found, answers(model("wide"), *flags), 1e-4)


@pytest.mark.parametrize(
    "family", ["llama", "gpt2", "gpt_oss", "gemma4_text", "qwen3_next", "deepseek_v3", "lfm2"]
)
def test_split_quantised_weights_give_one_ranks_loss(shoal, tiny_model, tmp_path, family):
    """Their heads are narrower than a group of weights."""
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input_ids": list(range(n, n + 40))} for n in range(3, 7)])
    job = ["train", tiny_model(family), "--data", rows, "--quantize", "int4", "--lora", 4, "--steps", 1]
    job += ["--precision", "f32", "--exact-gradients"]
    for mesh in ("model=1", "model=2"):
        shoal(*job, "--mesh", mesh, "--out", tmp_path / mesh)
    for key, bound in {"loss": 1e-6, "grad_norm": 1e-4}.items():
        assert step_metrics(tmp_path / "model=2", key) == pytest.approx(
            step_metrics(tmp_path / "model=1", key), rel=bound
        )


def test_run_with_an_adapter_as_the_model(shoal, model, tmp_path):
    save_from_peft(model("dense"), tmp_path)
    command = [
        "run",
        tmp_path,
        "Why?",
        "--max-tokens",
        16,
        "--temperature",
        1,
        "--seed",
        3,
        "--precision",
        "f32",
    ]
    assert (
        shoal.json(*command, "--mesh", "pipeline=2,model=2")["token_ids"] == shoal.json(*command)["token_ids"]
    )


def test_a_crowded_server_answers_as_if_each_were_alone(shoal, model):
    def ask(server, index):
        options = {"max_tokens": 40, "temperature": 1, "seed": index, "frequency_penalty": 0.5}
        return server.complete(PROMPTS[index % 4], **options, extra_body={"ignore_eos": True}).choices[0].text

    with Server(shoal, model("dense")) as server:
        expected = [ask(server, index) for index in range(12)]
    flags = ["--mesh", "pipeline=3,data=2", "--cache-tokens", 192, "--context", 128]
    with Server(shoal, model("dense"), *flags) as server, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda index: ask(server, index), range(12))) == expected
        assert server.metrics()["cache_pages"] == 12
        server.wait_for(cache_pages_used=0)
        server.process.terminate()
        assert server.process.wait(60) == 143


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("dense", ["--mesh", "seq=2"], "seq"),
        ("dense", ["--mesh", "fsdp=2"], "fsdp"),
        ("dense", ["--mesh", "data=2", "--shard", "lm_head=(data, none)"], "only `model`"),
    ],
)
def test_a_mesh_that_cannot_serve_is_refused(shoal, model, name, flags, cause):
    assert cause in shoal.refuses("run", model(name), "Hi", *flags)
