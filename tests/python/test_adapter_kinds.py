"""Adapters beyond plain LoRA, against PEFT: tables, whole modules, DoRA and fused experts."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import reference
import torch
from command import step_metrics
from reference import load, mean_loss, random_rows, shoal_loss, shoal_train
from serving import Server
from tiny_models import VOCABULARY
from xla_runs import quick_compiler  # noqa: F401

ROWS = random_rows(30, 9, 21, 14, 33, 5)
TOKENS = ROWS[0]["input_ids"][-3:]
GROWN = VOCABULARY + 3
TIED = {"tie_word_embeddings": True}
TABLES = ["q_proj", "embed_tokens", "lm_head"]
NEW_TOKENS = [*TOKENS, *range(VOCABULARY, GROWN)]
FUSED = {"target_parameters": ["gate_up_proj", "down_proj"], "rank_pattern": {"down_proj": 2}}

# The family, changes to its config, the rows of the embedding, and the adapter's config.
KINDS = {
    "dora": ("qwen2", {}, None, {"target_modules": "all-linear", "use_dora": True}),
    "dora on tables": ("gpt2", {}, None, {"target_modules": ["c_fc", "wte", "lm_head"], "use_dora": True}),
    "pairs on tables": ("llama", TIED, None, {"target_modules": TABLES}),
    "tied pair": ("llama", TIED, None, {"target_modules": TABLES, "ensure_weight_tying": True}),
    "tied rows": ("llama", TIED, GROWN, {"trainable_token_indices": NEW_TOKENS}),
    "rows of each": (
        "llama",
        {},
        None,
        {"trainable_token_indices": {"embed_tokens": TOKENS, "lm_head": [4]}},
    ),
    "rows under a pair": (
        "llama",
        TIED,
        None,
        {"target_modules": TABLES[::2], "trainable_token_indices": TOKENS},
    ),
    "whole modules": ("qwen2", {}, None, {"modules_to_save": ["embed_tokens", "norm", "v_proj", "1.mlp"]}),
    "whole head": ("llama", TIED, GROWN, {"modules_to_save": ["lm_head"]}),
    "whole tied": ("llama", TIED, None, {"modules_to_save": TABLES[1:], "ensure_weight_tying": True}),
    "cut tables": ("llama", {"vocab_size": GROWN}, VOCABULARY, {}),
    "expression": (
        "llama",
        {},
        None,
        {"target_modules": r".*\.1\..*[qv]_proj", "alpha_pattern": {"v_proj": 9}},
    ),
    "fused experts": ("qwen3_moe", {}, None, {**FUSED, "modules_to_save": ["gate"]}),
    "fused and router": ("mixtral", {}, None, {"target_modules": "all-linear"}),
}


def base_model(base, rows=None):
    model = load(base)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    return model


def in_peft(base, adapter, rows=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*(missing adapter keys|Unexpected keyword).*")
        return peft.PeftModel.from_pretrained(base_model(base, rows), adapter, **options).eval()


def make(tiny_model, folder, kind):
    """Saves an adapter whose every tensor matters. Returns its base and the adapted model."""
    family, changes, rows, config = KINDS[kind]
    base = tiny_model(family, **changes)
    torch.manual_seed(1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": ["q_proj"], **config})
        model = peft.get_peft_model(base_model(base, rows), config)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data += 0.1 * torch.randn_like(weight)
        model.save_pretrained(folder)
    return base, model.eval()


@torch.no_grad()
def assert_same_logits(actual, expected, tolerance=1e-4):
    ids = torch.tensor([ROWS[0]["input_ids"]])
    reference.assert_close(actual(ids).logits, expected(ids).logits, "logits", tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_loads_trains_on_and_exports(shoal, tiny_model, tmp_path, kind):
    adapter, run, rows = tmp_path / "adapter", tmp_path / "run", KINDS[kind][2]
    base, model = make(tiny_model, adapter, kind)
    assert shoal_loss(shoal, adapter, ROWS, tmp_path) == pytest.approx(mean_loss(model, ROWS), abs=2e-5)
    expected = reference.greedy(model, base, "The tide is out", 6)
    assert reference.shoal_greedy(shoal, adapter, "The tide is out", 6)["token_ids"] == expected
    shoal("export", adapter, "--format", "hf", "--out", tmp_path / "merged")
    assert_same_logits(load(tmp_path / "merged"), model)

    flags = ["--lora", 4, "--batch-size", 6, "--lr", 0.01, "--weight-decay", 0, "--clip", 1]
    shoal_train(shoal, adapter, ROWS, run, *flags, "--steps", 2)
    shoal_train(shoal, adapter, ROWS, run, *flags, "--steps", 3)
    trained = in_peft(base, run / "model", rows)
    assert shoal_loss(shoal, run, ROWS, tmp_path) == pytest.approx(mean_loss(trained, ROWS), abs=2e-5)
    shoal("export", f"{run}@3", "--format", "peft", "--out", tmp_path / "exported")
    assert_same_logits(in_peft(base, tmp_path / "exported", rows), trained)
    if kind == "tied pair":  # PEFT updates the shared matrices twice a step, once as each layer's
        assert mean_loss(trained, ROWS) < mean_loss(model, ROWS) - 0.1
        return
    losses, norms = reference.adamw_steps(model, [ROWS] * 3, lr=0.01, weight_decay=0, clip=1)
    assert step_metrics(run) == pytest.approx(losses, abs=1e-3)
    assert step_metrics(run, "grad_norm") == pytest.approx(norms, rel=1e-3)
    assert mean_loss(trained, ROWS) == pytest.approx(mean_loss(model, ROWS), abs=1e-3)


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("gpt2", ["--dora"]),
        ("mixtral", ["--dora"]),
        ("gpt2", ["--lora-targets", "all-linear,embed_tokens,wpe,lm_head"]),
        ("llama", ["--lora-targets", "embed_tokens,lm_head", "--dora"]),
    ],
    ids=str,
)
def test_ten_adamw_steps_of_a_new_adapter(shoal, tiny_model, tmp_path, family, flags):
    base, run, flags = tiny_model(family), tmp_path / "run", ["--lora", 4, *flags]
    start = shoal_train(shoal, base, ROWS, tmp_path / "start", *flags, "--steps", 1, "--lr", 0)
    model = in_peft(base, start / "model", is_trainable=True)
    assert_same_logits(model, load(base))
    reference.ten_steps(shoal, base, model, ROWS, run, *flags, lr=0.01)
    assert_same_logits(in_peft(base, run / "model"), model, 1e-2)


@pytest.mark.parametrize("kind", ["dora", "dora on tables", "tied pair", "tied rows", "whole head"])
def test_the_layout_does_not_change_the_result(shoal, tiny_model, tmp_path, kind):
    make(tiny_model, tmp_path / "adapter", kind)

    def figures(name, *flags):
        steps = ["--lora", 4, "--steps", 3, "--batch-size", 6, "--lr", 0.01]
        run = shoal_train(shoal, tmp_path / "adapter", ROWS, tmp_path / name, *steps, *flags)
        return step_metrics(run) + step_metrics(run, "grad_norm")

    alone = figures("alone")
    assert figures("split", "--mesh", "model=2,fsdp=2") == pytest.approx(alone, rel=1e-4)
    assert figures("stages", "--mesh", "pipeline=2,data=2") == pytest.approx(alone, rel=1e-4)
    if kind in ("dora on tables", "tied rows"):
        assert figures("xla", "--device", "xla-cpu", "--mesh", "data=2,model=2") == pytest.approx(
            alone, rel=1e-4
        )
    assert figures("rounded", "--precision", "bf16", "--quantize", "int8") == pytest.approx(alone, rel=0.1)


@pytest.mark.parametrize("kind", ["dora on tables", "whole modules"])
def test_a_quantised_base_merges_as_it_computed(shoal, tiny_model, tmp_path, kind):
    make(tiny_model, tmp_path / "adapter", kind)
    flags = ["--quantize", "int4"]
    shoal("export", tmp_path / "adapter", "--format", "hf", "--out", tmp_path / "merged", *flags)
    loss = shoal_loss(shoal, tmp_path / "adapter", ROWS, tmp_path, *flags)
    assert mean_loss(load(tmp_path / "merged"), ROWS) == pytest.approx(loss, abs=5e-3)


@pytest.mark.parametrize("device", [[], ["--device", "xla-cpu"]], ids=str)
def test_adapters_of_each_kind_share_a_server(shoal, tiny_model, tmp_path, device):
    kinds = {"pairs": "pairs on tables", "rows": "rows under a pair", "tied": "tied pair"}
    models = {name: make(tiny_model, tmp_path / name, kind)[1] for name, kind in kinds.items()}
    base = tiny_model("llama", **TIED)
    flags = ["--lora", 4, "--dora", "--steps", 2, "--lr", 0.05]
    models["dora"] = in_peft(base, shoal_train(shoal, base, ROWS, tmp_path / "dora", *flags) / "model")
    adapters = [part for name in models for part in ("--adapter", f"{name}={tmp_path / name}")]
    models["base"] = load(base)
    ids = ROWS[0]["input_ids"]
    with Server(shoal, base, "--name", "base", *adapters, *device) as server, ThreadPoolExecutor() as pool:
        options = {"max_tokens": 1, "temperature": 0, "logprobs": 5}
        replies = list(pool.map(lambda name: server.complete(ids, model=name, **options), models))
    for (name, model), reply in zip(models.items(), replies, strict=True):
        best = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1).max().item()
        assert reply.choices[0].logprobs.token_logprobs[0] == pytest.approx(best, abs=1e-4), name


@pytest.mark.parametrize(("kind", "cause"), [("whole tied", "modules_to_save"), ("tied rows", "resizes")])
def test_an_adapter_that_changes_the_base_is_not_served_beside_it(shoal, tiny_model, tmp_path, kind, cause):
    base, _ = make(tiny_model, tmp_path / "adapter", kind)
    assert cause in shoal.refuses("serve", base, "--adapter", f"a={tmp_path / 'adapter'}", "--port", 0)


def test_dora_on_experts_is_refused(shoal, tiny_model, tmp_path):
    data = reference.write_jsonl(tmp_path / "rows.jsonl", ROWS)
    flags = ["--data", data, "--out", tmp_path / "run", "--lora", 4, "--dora", "--lora-targets", "q_proj,w2"]
    assert "--dora cannot adapt experts" in shoal.refuses("train", tiny_model("mixtral"), *flags)


@pytest.mark.parametrize("kind", [[], ["--dora"]], ids=["lora", "dora"])
def test_lora_dropout_is_of_the_adapters_input_alone(shoal, tiny_model, kind, tmp_path):
    def losses(name, *flags):
        job = ["--lora", 4, *kind, "--lr", 0.02, "--steps", 4, "--batch-size", 3, *flags]
        job += ["--adam-eps", 1e-4]  # a small one blows rounding up into whole steps where a gradient is zero
        return step_metrics(shoal_train(shoal, tiny_model(), random_rows(9, 14, 7), tmp_path / name, *job))

    plain, dropped = losses("plain"), losses("dropped", "--lora-dropout", 0.3)
    # A fresh adapter adds nothing, whatever it is shown.
    assert dropped[0] == pytest.approx(plain[0], abs=1e-5)
    assert abs(dropped[-1] - plain[-1]) > 1e-3 and dropped[-1] < dropped[0]
    assert losses("slight", "--lora-dropout", 1e-9) == pytest.approx(plain, abs=1e-4)
    spread = ["--mesh", "data=2,model=2", "--micro-batch", 1, "--recompute", "light"]
    assert losses("mesh", "--lora-dropout", 0.3, *spread) == pytest.approx(dropped, abs=1e-4)
    assert peft.PeftConfig.from_pretrained(tmp_path / "dropped" / "model").lora_dropout == 0.3
