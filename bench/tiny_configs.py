"""A tiny config of each family, for the tests and for scripts/check-device, which has no transformers."""

from bench.common import Record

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
FIRST_FAMILIES: dict[str, Record] = {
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
FAMILIES: dict[str, Record] = {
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
# Families with a vision tower, and the family whose config suits their text model.
WITH_VISION = {
    "gemma3": "gemma3_text",
    "mistral3": "ministral3",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_text",
    "muse_glimmer": "gemma3_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3",
}
# Text models that the tests reach only through such a family.
TEXT_PARTS = {"gemma4_unified_text": "gemma4_text", "muse_glimmer_text": "gemma3_text"}
ALL_FAMILIES = [*FAMILIES, *TEXT_PARTS, *WITH_VISION]


def tiny_config(family: str, **changes: object) -> Record:
    """A config.json that is enough for shoal, which reads no tower's config."""
    if family in WITH_VISION:
        text = WITH_VISION[family]
        named = {"model_type": text} if family == "mistral3" else {}
        return {"model_type": family, "text_config": {**COMMON, **FAMILIES[text], **named, **changes}}
    return {"model_type": family, **COMMON, **FAMILIES[TEXT_PARTS.get(family, family)], **changes}
