"""Tiny random models of each family, saved by transformers, with a byte tokenizer and a ChatML template."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.tiny_configs import (  # noqa: F401 - the tests take them from here
    CHAT_TEMPLATE,
    COMMON,
    END_OF_TURN,
    EOS,
    FAMILIES,
    FIRST_FAMILIES,
    GEMMA4_EXPERTS,
    MAMBA,
    SMALL_GEMMA4,
    SPECIAL_TOKENS,
    START_OF_TURN,
    VOCABULARY,
    WITH_VISION,
)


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
    vision, more = {
        "gemma3": (
            {**tower, "image_size": 8, "patch_size": 4, "vision_use_head": False},
            {"mm_tokens_per_image": 4},
        ),
        "mistral3": ({**tower, "model_type": "pixtral", "image_size": 8, "patch_size": 4}, {}),
        "gemma4": ({**tower, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}, {}),
        "gemma4_unified": (
            {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
            {},
        ),
        "muse_glimmer": ({**tower, "patch_size": 2}, {"out_hidden_size": 64, "projector_hidden_size": 16}),
        "qwen3_5": (qwen, {}),
        "qwen3_5_moe": (qwen, {}),
        "qwen3_vl": ({**qwen, "deepstack_visual_indexes": [0]}, {}),
    }[family]
    text = WITH_VISION[family]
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
