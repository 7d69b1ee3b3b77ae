"""Tiny random models of each family, saved by transformers, with a byte tokenizer and a ChatML template."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
EOS, START_OF_TURN, END_OF_TURN = range(3)
VOCABULARY = len(SPECIAL_TOKENS) + 256
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

COMMON = {"vocab_size": VOCABULARY, "bos_token_id": EOS, "eos_token_id": EOS}
DECODER = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
EXPERTS = {"num_experts_per_tok": 2, "router_aux_loss_coef": 0.0}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
FIRST_FAMILIES = {
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "llama": DECODER,
    "mistral": DECODER,
    "qwen2": DECODER,
    "qwen3": {**DECODER, "head_dim": 16},
    "mixtral": {**DECODER, **EXPERTS, "num_local_experts": 4},
    "qwen3_moe": {**DECODER, **EXPERTS, "head_dim": 16, "num_experts": 5, "moe_intermediate_size": 40},
    "granite": {**DECODER, **MULTIPLIERS},
    "granitemoe": {**DECODER, **MULTIPLIERS, **EXPERTS, "num_local_experts": 4},
    "granitemoehybrid": {
        **DECODER,
        **MULTIPLIERS,
        **EXPERTS,
        "num_local_experts": 0,
        "shared_intermediate_size": 64,
        "layer_types": ["full_attention"] * 2,
        "position_embedding_type": "rope",
        "mamba_n_heads": 2,
    },
    "gemma3_text": {
        **DECODER,
        "head_dim": 16,
        "query_pre_attn_scalar": 16,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
        "pad_token_id": None,
    },
}
PLAIN = {**DECODER, "pad_token_id": None}
DELTA_NET = {
    **PLAIN,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "rms_norm_eps": 0.01,  # a random head's output can be near 0, where its norm magnifies rounding
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 12,
}
SMALL_EXPERTS = {**EXPERTS, "num_experts": 4, "moe_intermediate_size": 40}
SHORT_CONV = {**PLAIN, "layer_types": ["conv", "full_attention"]}
MAMBA = {"layer_types": ["mamba", "attention"], "mamba_n_heads": 6, "mamba_n_groups": 2, "mamba_d_state": 8}
GEMMA4 = {
    **PLAIN,
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 2.0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "vocab_size_per_layer_input": 320,
    "hidden_size_per_layer_input": 0,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 500.0},
    },
}
# Changes to it: as E2B, and as 26B-A4B.
SMALL_GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 8,
    "attention_k_eq_v": False,
}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 24}
ALTERNATING = {"head_dim": 16, "sliding_window": 6}
ROUTED = {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 40}
LATENT = {
    **PLAIN,
    **ROUTED,
    "num_key_value_heads": 6,
    "q_lora_rank": 20,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
}
NEMOTRON = {
    **PLAIN,
    **ROUTED,
    "head_dim": 8,
    "layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"],
    "num_hidden_layers": 4,
    "mamba_num_heads": 6,
    "mamba_head_dim": 12,
    "n_groups": 2,
    "ssm_state_size": 8,
    "moe_shared_expert_intermediate_size": 24,
    "routed_scaling_factor": 1.5,
}
FAMILIES = {
    **FIRST_FAMILIES,
    "gemma2": {
        **PLAIN,
        **ALTERNATING,
        "query_pre_attn_scalar": 16,
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 2.0,
    },
    "gpt_oss": {
        **PLAIN,
        **EXPERTS,
        **ALTERNATING,
        "num_local_experts": 4,
        "swiglu_limit": 1.5,
        "swiglu_alpha": 1.3,
    },
    "deepseek_v3": {**LATENT, "v_head_dim": 10, "first_k_dense_replace": 1, "n_group": 3, "topk_group": 2},
    "glm4_moe_lite": {**LATENT, "v_head_dim": 20},
    "nemotron_h": NEMOTRON,
    "lfm3": {
        **PLAIN,
        **ALTERNATING,
        "num_hidden_layers": 3,
        "layer_types": ["conv", "sliding_attention", "full_attention"],
    },
    "gemma4_text": GEMMA4,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": {**DELTA_NET, **SMALL_EXPERTS, "shared_expert_intermediate_size": 24},
    "qwen3_next": {**DELTA_NET, **SMALL_EXPERTS, "shared_expert_intermediate_size": 24},
    "lfm2": {**SHORT_CONV, "block_multiple_of": 20},
    "lfm2_moe": {**SHORT_CONV, **SMALL_EXPERTS, "num_dense_layers": 1, "routed_scaling_factor": 1.5},
    "phi3": PLAIN,
    "smollm3": {**PLAIN, "no_rope_layer_interval": 2},
    "olmo3": {**PLAIN, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "ministral3": {
        **PLAIN,
        "head_dim": 16,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 500.0,
            "factor": 16.0,
            "original_max_position_embeddings": 16,
            "llama_4_scaling_beta": 0.3,
        },
    },
    "glm4_moe": {**PLAIN, **ROUTED},
}


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(SPECIAL_TOKENS + alphabet)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=SPECIAL_TOKENS[EOS], chat_template=CHAT_TEMPLATE
    )


@torch.no_grad()
def randomize(model):
    """The usual start (norms of 1, no biases, small weights) would hide most mistakes."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(0, 0.15)
        else:
            adds_one = "norm" in name and not weight.any()
            weight.normal_(0 if name.endswith("bias") or adds_one else 1, 0.2)
        if name.endswith("embed_tokens.weight") and model.config.model_type.startswith(("gemma2", "gemma3")):
            weight.mul_(0.4)  # or it drowns the layers, and the model repeats one token
        if name.endswith("A_log"):
            weight.sub_(3)  # a state that lasts
        if name.endswith("conv1d.weight"):
            weight.mul_(4)  # with smaller keys, ten steps are chaotic
    for name, buffer in model.named_buffers():
        if name.endswith(("bias", "layer_scalar")) and buffer.ndim == 1:
            buffer.normal_(0 if name.endswith("bias") else 1, 0.2)


def with_vision_tower(family, **config):
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    qwen = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 48}
    qwen |= {"patch_size": 2, "num_position_embeddings": 4}
    text, vision, more = {
        "gemma3": (
            "gemma3_text",
            {**tower, "image_size": 8, "patch_size": 4, "vision_use_head": False},
            {"mm_tokens_per_image": 4},
        ),
        "mistral3": ("ministral3", {**tower, "model_type": "pixtral", "image_size": 8, "patch_size": 4}, {}),
        "gemma4": (
            "gemma4_text",
            {**tower, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
            {},
        ),
        "gemma4_unified": (
            "gemma4_text",
            {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
            {},
        ),
        "muse_glimmer": (
            "gemma3_text",
            {**tower, "patch_size": 2},
            {"out_hidden_size": 64, "projector_hidden_size": 16},
        ),
        "qwen3_5": ("qwen3_5_text", qwen, {}),
        "qwen3_5_moe": ("qwen3_5_moe_text", qwen, {}),
        "qwen3_vl": ("qwen3", {**qwen, "deepstack_visual_indexes": [0]}, {}),
    }[family]
    tied = {"tie_word_embeddings": config.get("tie_word_embeddings", True)}
    text_config = {**COMMON, **FAMILIES[text], **config, **tied}
    if family.startswith("gemma4"):
        text_config["pad_token_id"] = EOS
    if family == "mistral3":
        text_config["model_type"] = text
    return transformers.AutoConfig.for_model(
        family, text_config=text_config, vision_config=vision, **tied, **more
    )


def model_class(config):
    has_tower = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if has_tower else transformers.AutoModelForCausalLM


def save(folder, family, **config):
    torch.manual_seed(0)
    if family in FAMILIES:
        settings = transformers.AutoConfig.for_model(family, **{**COMMON, **FAMILIES[family], **config})
    else:
        settings = with_vision_tower(family, **config)
    model = model_class(settings).from_config(settings)
    randomize(model)
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder
