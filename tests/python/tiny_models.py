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
FAMILIES = {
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
            weight.normal_(0 if name.endswith("bias") else 1, 0.2)


def with_vision_tower(**config):
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.Gemma3Config(
        text_config={**COMMON, **FAMILIES["gemma3_text"], **config},
        vision_config={**tower, "image_size": 8, "patch_size": 4, "vision_use_head": False},
        mm_tokens_per_image=4,
        tie_word_embeddings=config.get("tie_word_embeddings", True),
    )


def save(folder, family, **config):
    torch.manual_seed(0)
    if family == "gemma3":
        settings = with_vision_tower(**config)
    else:
        settings = transformers.AutoConfig.for_model(family, **{**COMMON, **FAMILIES[family], **config})
    model = transformers.AutoModelForCausalLM.from_config(settings)
    randomize(model)
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder
