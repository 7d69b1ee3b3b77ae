"""Each family, and each option that changes its arithmetic, against transformers on tiny random models."""

import pytest
import reference
import torch
from command import step_metrics
from reference import assert_close, assert_same_gradients, copy_model, load, random_rows, shoal_gradients
from safetensors.torch import load_file
from tiny_models import FAMILIES, GEMMA4_EXPERTS, MAMBA, SMALL_GEMMA4

LINEAR = {"factor": 4.0}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
YARN_TUNING = {"beta_fast": 4, "beta_slow": 0.5, "truncate": False, "mscale": 2.0, "mscale_all_dim": 1.0}
LLAMA3 = {**YARN, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 4}


def case(family, made_with=None, **changes):
    """A family, the config that its weights are made with, and then changes to its config.json."""
    return family, made_with or {}, changes


def new_rope(**rope):
    return case("llama", rope_parameters={"rope_theta": 500.0, **rope})


def old_rope(scaling):
    return case("llama", drop=["rope_parameters"], rope_theta=500.0, rope_scaling=scaling)


VARIANTS = {
    **{family: case(family) for family in FAMILIES},
    "gpt2 untied": case("gpt2", {"n_inner": 40, "tie_word_embeddings": False}),
    "gpt2 scaled by depth": case("gpt2", activation_function="relu", scale_attn_by_inverse_layer_idx=True),
    "gpt2 unscaled": case("gpt2", scale_attn_weights=False),
    "llama tied": case("llama", {"tie_word_embeddings": True}),
    "llama biases": case("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama one wide kv head": case("llama", {"head_dim": 20, "num_key_value_heads": 1}),
    "llama rope_parameters linear": new_rope(rope_type="linear", **LINEAR),
    "llama rope_parameters llama3": new_rope(rope_type="llama3", **LLAMA3),
    "llama rope_parameters yarn": new_rope(rope_type="yarn", **YARN),
    "llama rope_parameters tuned yarn": new_rope(rope_type="yarn", **YARN, **YARN_TUNING),
    "llama rope_scaling null": old_rope(None),
    "llama rope_scaling linear": old_rope({"type": "linear", **LINEAR}),
    "llama rope_scaling llama3": old_rope({"rope_type": "llama3", **LLAMA3}),
    "llama rope_scaling yarn": old_rope({"type": "yarn", **YARN}),
    "mistral window": case("mistral", sliding_window=4),
    "qwen2 max_window_layers": case("qwen2", drop=["layer_types"], max_window_layers=1, **WINDOW),
    "qwen2 window not in use": case("qwen2", drop=["layer_types"], max_window_layers=1, sliding_window=4),
    "qwen3 biases": case("qwen3", {"attention_bias": True}),
    "qwen3 layer_types": case("qwen3", layer_types=["sliding_attention", "full_attention"], **WINDOW),
    "mixtral gelu window": case("mixtral", hidden_act="gelu", sliding_window=5),
    "qwen3_moe num_experts": case("qwen3_moe", drop=["num_local_experts"], num_experts=5, **WINDOW),
    "qwen3_moe norm_topk_prob": case("qwen3_moe", norm_topk_prob=True, num_experts_per_tok=3),
    "qwen3_moe mlp_only_layers": case("qwen3_moe", {"mlp_only_layers": [1]}),
    "qwen3_moe decoder_sparse_step": case("qwen3_moe", {"decoder_sparse_step": 2}),
    "granite biases": case("granite", {"attention_bias": True, "mlp_bias": True}),
    "granitemoehybrid experts without rope": case(
        "granitemoehybrid", {"num_local_experts": 3}, position_embedding_type="nope"
    ),
    "granitemoehybrid as published": case("granitemoehybrid", layer_types=["attention"] * 2),
    "granitemoehybrid mamba": case("granitemoehybrid", MAMBA),
    "granitemoehybrid mamba biases": case(
        "granitemoehybrid", {**MAMBA, "mamba_proj_bias": True, "mamba_conv_bias": False, "mamba_n_groups": 1}
    ),
    "qwen3_5_text as published": case(
        "qwen3_5_text",
        {"linear_value_head_dim": 80, "linear_num_value_heads": 2, "attention_bias": True},
        drop=["layer_types", "partial_rotary_factor"],
        full_attention_interval=2,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 500.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [2, 1, 1],
        },
    ),
    "gemma4_text shared keys and embeddings by layer": case("gemma4_text", SMALL_GEMMA4),
    "gemma4_text experts": case("gemma4_text", GEMMA4_EXPERTS),
    "gemma4_text as published": case(
        "gemma4_text",
        drop=["per_layer_config"],
        global_head_dim=16,
        num_global_key_value_heads=1,
        use_bidirectional_attention="vision",
    ),
    "muse_glimmer": case("muse_glimmer", {"final_logit_softcapping": 0.5, "tie_word_embeddings": False}),
    "qwen3_next dense layer": case("qwen3_next", {"mlp_only_layers": [0]}, norm_topk_prob=False),
    "lfm2 biases": case("lfm2", {"conv_bias": True, "conv_L_cache": 4, "block_auto_adjust_ff_dim": False}),
    "lfm2_moe without a bias": case("lfm2_moe", {"use_expert_bias": False}),
    "phi3 longrope": case(
        "phi3",
        {"num_key_value_heads": 6},
        drop=["rope_parameters"],
        max_position_embeddings=1024,
        original_max_position_embeddings=256,
        partial_rotary_factor=0.75,
        sliding_window=9,
        rope_scaling={"type": "longrope", "short_factor": [1.0, 1.5, 3.0], "long_factor": [9.0] * 3},
    ),
    "phi3 longrope past its original length": case(
        "phi3",
        drop=["rope_parameters"],
        original_max_position_embeddings=32,
        rope_scaling={
            "type": "longrope",
            "short_factor": [1.0, 1.5, 3.0, 2.0],
            "long_factor": [2.0, 4.0, 9.0, 9.0],
        },
    ),
    "gemma2 without caps": case("gemma2", attn_logit_softcapping=None, final_logit_softcapping=None),
    "gpt_oss as published": case(
        "gpt_oss",
        drop=["rope_parameters", "swiglu_alpha"],
        rope_theta=500.0,
        rope_scaling={"rope_type": "yarn", **YARN, "truncate": False},
    ),
    "deepseek_v3 as published": case(
        "deepseek_v3",
        drop=["rope_parameters", "rope_interleave", "head_dim"],
        rope_theta=500.0,
        rope_scaling={"type": "yarn", **YARN, "mscale": 0.7, "mscale_all_dim": 1.2},
    ),
    "deepseek_v3 plain queries": case(
        "deepseek_v3",
        {"q_lora_rank": None, "attention_bias": True, "v_head_dim": 24, "n_shared_experts": 2},
        rope_interleave=False,
    ),
    "glm4_moe_lite mlp_layer_types": case("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense"]}),
    "nemotron_h as published": case("nemotron_h", drop=["layers_block_type"], hybrid_override_pattern="ME*-"),
    "nemotron_h latent experts": case(
        "nemotron_h", {"moe_latent_size": 20, "mlp_bias": True, "use_bias": True}
    ),
    "lfm3 plain": case(
        "lfm3",
        {
            "use_sandwich_norm": False,
            "use_attention_gate": False,
            "attention_bias": True,
            "num_hidden_layers": 5,
            "layer_types": None,
        },
        drop=["rope_parameters", "layer_types"],
    ),
    "smollm3 window": case("smollm3", drop=["layer_types", "no_rope_layers"], **WINDOW),
    "olmo3 as published": case(
        "olmo3", drop=["rope_parameters"], rope_theta=500.0, rope_scaling={"rope_type": "yarn", **YARN}
    ),
    "glm4_moe groups": case(
        "glm4_moe",
        {"use_qk_norm": True, "attention_bias": True},
        n_group=3,
        topk_group=2,
        num_experts_per_tok=3,
        routed_scaling_factor=2.5,
    ),
    "gemma3_text untied and rescaled": case(
        "gemma3_text", {"tie_word_embeddings": False}, query_pre_attn_scalar=9
    ),
    "gemma3_text rope_parameters": case(
        "gemma3_text",
        rope_parameters={
            "full_attention": {"rope_type": "linear", "rope_theta": 500.0, **LINEAR},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        },
    ),
    "gemma3_text as published": case(
        "gemma3_text",
        drop=["rope_parameters", "layer_types"],
        rope_theta=500.0,
        rope_local_base_freq=20.0,
        rope_scaling={"rope_type": "linear", **LINEAR},
        sliding_window_pattern=2,
    ),
}
MIXTURES = ["mixtral", "qwen3_moe", "granitemoe"]


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, tiny_model, tmp_path_factory):
    family, config, changes = VARIANTS[request.param]
    folder = copy_model(tiny_model(family, **config), tmp_path_factory.mktemp("variant") / "model", **changes)
    return folder, load(folder)


@pytest.fixture
def shoal_logits(driver, tmp_path):
    def logits(folder, ids):
        driver("probe_model")(folder, tmp_path / "logits", *ids)
        return load_file(tmp_path / "logits")["logits"].clone()

    return logits


def test_logits(shoal_logits, variant):
    folder, model = variant
    ids = random_rows(150)[0]["input_ids"]
    assert_close(shoal_logits(folder, ids), model(torch.tensor([ids])).logits[0], "logits")


def test_gradients(shoal, variant, tmp_path):
    folder, model = variant
    rows = random_rows(37, 2, 90)
    assert_same_gradients(
        shoal_gradients(shoal, folder, rows, tmp_path / "run"), reference.gradients(model, rows)
    )


def test_greedy_text(shoal, variant):
    folder, model = variant
    # A random model often repeats one token, which would show little.
    prompts = (f"The tide is out at {hour}" for hour in range(24))
    answers = ((prompt, reference.greedy(model, folder, prompt, 24)) for prompt in prompts)
    prompt, expected = next((prompt, ids) for prompt, ids in answers if len(set(ids)) > 3)
    assert reference.shoal_greedy(shoal, folder, prompt, 24)["token_ids"] == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_in_bf16_as_published(shoal, shoal_logits, tiny_model, tmp_path, family):
    def stored_as(dtype):
        def rounded(tensors):
            return {name: tensor.bfloat16().to(dtype) for name, tensor in tensors.items()}

        return copy_model(tiny_model(family), tmp_path / str(dtype), weights=rounded)

    def tuned(folder):
        flags = ["--lora", 4, "--steps", 2, "--batch-size", 1, "--lr", 0.01]
        run = reference.shoal_train(shoal, folder, random_rows(30, 21), folder / "run", *flags)
        return step_metrics(run) + step_metrics(run, "grad_norm")

    narrow, wide = stored_as(torch.bfloat16), stored_as(torch.float32)
    ids = random_rows(40)[0]["input_ids"]
    assert_close(shoal_logits(narrow, ids), load(wide)(torch.tensor([ids])).logits[0], "logits")
    assert tuned(narrow) == pytest.approx(tuned(wide), rel=1e-4)
    answers = [reference.shoal_greedy(shoal, folder, "The tide", 8)["token_ids"] for folder in (narrow, wide)]
    assert answers[0] == answers[1]


@pytest.mark.parametrize("family", FAMILIES)
def test_ten_adamw_steps(shoal, tiny_model, tmp_path, family):
    rows, balance = random_rows(30, 9, 21, 14, 33, 5), 0.02 if family in MIXTURES else 0
    folder = copy_model(tiny_model(family), tmp_path / "model", router_aux_loss_coef=float(balance))
    model, run = load(folder), tmp_path / "run"
    losses, norms = reference.ten_steps(shoal, folder, model, rows, run, lr=3e-3, balance=balance)
    assert losses[-1] < losses[1] - 1
    assert step_metrics(run, "grad_norm")[0] == pytest.approx(norms[0], rel=1e-5)

    trained = reference.mean_loss(model, rows)
    assert reference.mean_loss(load(run / "model"), rows) == pytest.approx(trained, abs=1e-3)
    assert reference.shoal_loss(shoal, run, rows, tmp_path) == pytest.approx(trained, abs=1e-3)


@pytest.mark.parametrize(("back", "matters"), [(4, False), (3, True)])
def test_a_window_of_four_reaches_three_tokens_back(shoal, shoal_logits, tiny_model, tmp_path, back, matters):
    folder = tiny_model("mistral", num_hidden_layers=1, sliding_window=4)
    ids = list(range(10, 22))
    changed = [*ids[: -1 - back], 99, *ids[-back:]]
    assert torch.equal(shoal_logits(folder, ids)[-1], shoal_logits(folder, changed)[-1]) != matters

    def last_loss(inputs):
        row = {"input_ids": [*inputs, 7], "labels": [reference.NO_TARGET] * len(inputs) + [7]}
        return step_metrics(reference.shoal_train(shoal, folder, [row], tmp_path / f"run{sum(inputs)}"))

    assert (last_loss(ids) != last_loss(changed)) == matters


@pytest.mark.parametrize("family", MIXTURES)
def test_the_balance_loss_of_one_layer_and_example_is_transformers(shoal, tiny_model, tmp_path, family):
    folder = tiny_model(family, num_hidden_layers=1, router_aux_loss_coef=0.5)
    ids = random_rows(41)[0]["input_ids"]
    actual = shoal_gradients(shoal, folder, [{"input_ids": ids}], tmp_path / "run")

    model = load(folder)
    output = model(torch.tensor([ids]), labels=torch.tensor([ids]), output_router_logits=True)
    output.loss.backward()
    assert step_metrics(tmp_path / "run", "aux_loss") == pytest.approx([output.aux_loss.item()], rel=1e-5)
    assert_same_gradients(actual, {name: weight.grad for name, weight in model.named_parameters()})


@pytest.mark.parametrize("micro_batch", [1, 3])
@pytest.mark.parametrize("family", MIXTURES)
def test_router_losses_are_averaged_over_layers_and_tokens(shoal, tiny_model, tmp_path, family, micro_batch):
    folder, rows = tiny_model(family), random_rows(31, 4, 18)
    flags = ["--balance-coef", 0.5, "--z-loss", 0.1, "--micro-batch", micro_batch]
    actual = shoal_gradients(shoal, folder, rows, tmp_path / "run", *flags)
    assert_same_gradients(actual, reference.gradients(load(folder), rows, balance=0.5, z_loss=0.1))


def test_the_routers_gradient_follows_the_balance_coefficient(shoal, tiny_model, tmp_path):
    def router_gradient(hundredths):
        flags = ["--balance-coef", hundredths / 100]
        found = shoal_gradients(
            shoal, tiny_model("mixtral"), random_rows(31, 18), tmp_path / f"run{hundredths}", *flags
        )
        return found["model.layers.1.mlp.gate.weight"]

    none, once, twice = map(router_gradient, range(3))
    assert (once - none).abs().max() > 1e-4
    assert_close(twice - none, 2 * (once - none), "the change", tolerance=1e-3)
