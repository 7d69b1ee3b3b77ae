"""LoRA against PEFT: training, and each loading the other's adapters."""

import json
import warnings

import peft
import pytest
import reference
import torch
from command import step_metrics
from reference import copy_model, edit_json, load, mean_loss, random_rows, shoal_loss, shoal_train
from safetensors.torch import load_file, save_file
from tiny_models import FAMILIES

ROWS = random_rows(30, 9, 21, 14, 33, 5)
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]


def load_in_peft(base, adapter, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|Unexpected keyword|fan_in_fan_out).*")
        return peft.PeftModel.from_pretrained(load(base), adapter, **options).eval()


def save_from_peft(base, folder, **config):
    """Saves an adapter that changes the model a lot, and returns the adapted model."""
    torch.manual_seed(1)
    model = load(base)
    # PEFT refuses a Mamba layer's out_proj.
    targets = r".*\.(in|up|down|[qkvo])_proj" if model.config.model_type == "nemotron_h" else "all-linear"
    config = {"r": 4, "lora_alpha": 6, "target_modules": targets, **config}
    transposed = model.config.model_type == "gpt2"
    adapted = peft.get_peft_model(model, peft.LoraConfig(**config, fan_in_fan_out=transposed))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.2)
    adapted.save_pretrained(folder)
    return adapted.eval()


def keep_gate_and_up_apart(model):
    """PEFT joins an expert's gate and up adapters into one of twice the rank. Its cross terms must stay 0."""
    for name, weight in model.named_parameters():
        if "experts.base_layer.lora_B" in name:
            rows, columns = weight.shape
            own = torch.block_diag(*[torch.ones(rows // 2, columns // 2)] * 2)
            weight.register_hook(lambda gradient, own=own: gradient * own)


@pytest.mark.parametrize("family", FAMILIES)
def test_ten_adamw_steps(shoal, tiny_model, tmp_path, family):
    base = tiny_model(family)
    start = shoal_train(shoal, base, ROWS, tmp_path / "start", "--lora", 4, "--steps", 1, "--lr", 0)
    model = load_in_peft(base, start / "model", is_trainable=True)
    # The others' experts share an A, as in PEFT.
    if family in ("mixtral", "qwen3_moe", "qwen3_next", "glm4_moe", "glm4_moe_lite", "deepseek_v3"):
        keep_gate_and_up_apart(model)
    run = tmp_path / "run"
    losses, _ = reference.ten_steps(shoal, base, model, ROWS, run, "--lora", 4, lr=0.01)
    assert losses[-1] < losses[1] - 0.5
    assert mean_loss(load_in_peft(base, run / "model"), ROWS) == pytest.approx(
        mean_loss(model, ROWS), abs=1e-3
    )


@pytest.mark.parametrize(
    ("family", "config", "flags"),
    [
        ("gpt2", {}, ["--lora-targets", "c_proj", "--lora-rslora"]),
        ("llama", {}, ["--lora-targets", "q_proj,down_proj", "--lora-alpha", 3.5]),
        ("mixtral", {}, ["--lora-rslora"]),
        ("granitemoe", {}, ["--lora-targets", "down_proj,router"]),
        ("granitemoehybrid", {"num_local_experts": 3}, []),
        ("qwen3_moe", {"mlp_only_layers": [1]}, []),
    ],
)
def test_peft_loads_an_adapter(shoal, tiny_model, tmp_path, family, config, flags):
    base = tiny_model(family, **config)
    run = shoal_train(shoal, base, ROWS, tmp_path / "run", "--lora", 4, "--steps", 4, "--lr", 0.02, *flags)
    loss = mean_loss(peft.AutoPeftModelForCausalLM.from_pretrained(run / "model").eval(), ROWS)
    assert loss < mean_loss(load(base), ROWS) - 0.1
    assert shoal_loss(shoal, run, ROWS, tmp_path) == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *[(family, {}) for family in FAMILIES],
        ("gpt2", {"target_modules": ["attn.c_proj"]}),
        ("llama", {"r": 16, "lora_alpha": 32, "use_rslora": False}),
        ("llama", {"r": 16, "lora_alpha": 32, "use_rslora": True}),
        ("llama", {"target_modules": r".*\.1\..*_proj", "lora_dropout": 0.1}),
        ("mixtral", {"target_modules": ATTENTION}),
        ("mixtral", {"target_modules": ["w1", "w2", "w3"], "use_rslora": True}),
        ("qwen3_moe", {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj"]}),
    ],
    ids=str,
)
def test_an_adapter_from_peft_loads(shoal, tiny_model, tmp_path, family, config):
    base, adapter = tiny_model(family), tmp_path / "adapter"
    model = save_from_peft(base, adapter, **config)
    assert mean_loss(model, ROWS) != pytest.approx(mean_loss(load(base), ROWS), abs=2e-3)
    assert shoal_loss(shoal, adapter, ROWS, tmp_path) == pytest.approx(mean_loss(model, ROWS), abs=2e-5)
    expected = reference.greedy(model, base, "The tide is out", 12)
    assert reference.shoal_greedy(shoal, adapter, "The tide is out", 12)["token_ids"] == expected


def test_an_adapter_from_peft_trains_on(shoal, tiny_model, tmp_path):
    model = save_from_peft(tiny_model(), tmp_path / "adapter")
    flags = ["--lora", 4, "--steps", 3, "--batch-size", 6, "--lr", 0.01, "--weight-decay", 0, "--clip", 1]
    run = shoal_train(shoal, tmp_path / "adapter", ROWS, tmp_path / "run", *flags)
    losses, _ = reference.adamw_steps(model, [ROWS] * 3, lr=0.01, weight_decay=0, clip=1)
    assert step_metrics(run) == pytest.approx(losses, abs=1e-3)


@pytest.fixture
def adapter(tiny_model, tmp_path):
    save_from_peft(tiny_model(), tmp_path / "adapter")
    return tmp_path / "adapter"


def refusal(shoal, *arguments):
    return shoal.refuses("run", *arguments, "hello", "--raw", "--max-tokens", 1)


def test_the_base_can_be_named(shoal, tiny_model, adapter, tmp_path):
    expected = shoal_loss(shoal, adapter, ROWS, tmp_path)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(tmp_path / "moved"))
    assert "--base" in refusal(shoal, adapter)
    base = copy_model(tiny_model(), tmp_path / "base")
    assert shoal_loss(shoal, adapter, ROWS, tmp_path, "--base", base) == expected


@pytest.mark.parametrize(
    "option",
    [
        {"use_dora": True},
        {"peft_type": "IA3"},
        {"bias": "all"},
        {"lora_bias": True},
        {"modules_to_save": ["lm_head"]},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"alora_invocation_tokens": [5]},
        {"init_lora_weights": "pissa"},
    ],
    ids=json.dumps,
)
def test_an_unsupported_option_is_refused_by_name(shoal, adapter, option):
    edit_json(adapter / "adapter_config.json", **option)
    assert next(iter(option)) in refusal(shoal, adapter)


def test_an_adapter_for_another_model_is_refused(shoal, tiny_model, adapter):
    assert "_proj" in refusal(shoal, adapter, "--base", tiny_model("qwen3"))
    assert "_proj" in refusal(shoal, adapter, "--base", tiny_model("gpt2"))


def test_half_an_adapter_is_refused(shoal, adapter):
    file = adapter / "adapter_model.safetensors"
    tensors = load_file(file)
    save_file(
        {name: tensor.clone() for name, tensor in tensors.items() if "1.mlp.up_proj.lora_B" not in name}, file
    )
    assert "layers.1.mlp.up_proj" in refusal(shoal, adapter)


def test_a_mistyped_target_gets_a_suggestion(shoal, tiny_model, tmp_path):
    data = reference.write_jsonl(tmp_path / "rows.jsonl", ROWS)
    flags = ["--data", data, "--out", tmp_path / "run", "--lora", 4, "--lora-targets", "q_proj,down_prj"]
    assert "down_proj" in shoal.refuses("train", tiny_model(), *flags)
