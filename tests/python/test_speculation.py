"""Speculative decoding changes no token and no log-probability, whatever the weights, mesh or grammar."""

import json

import pytest
from serving import Server

# Random weights then repeat themselves often, but not always.
FEW_TOKENS = {str(3 + n): 12 - n for n in range(3)}
SCHEMA = {"type": "array", "items": {"enum": ["north", "south"]}, "minItems": 6, "maxItems": 8}
REQUESTS = [
    {"temperature": 0},
    {"temperature": 1, "seed": 3, "logit_bias": FEW_TOKENS, "frequency_penalty": 0.05},
    {
        "temperature": 1,
        "seed": 4,
        "response_format": {"type": "json_schema", "json_schema": {"name": "ways", "schema": SCHEMA}},
    },
]


def answers(shoal, *flags):
    """With how many guesses came true in each."""
    with Server(shoal, *flags) as server:
        replies, right = [], [0]
        for request in REQUESTS:
            replies.append(
                server.chat("Which way?", max_tokens=120, logprobs=True, top_logprobs=2, **request).choices
            )
            right.append(server.metrics()["right_guesses_total"] - sum(right))
    return replies, right[1:]


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("llama", ["--quantize", "int4", "--kv-dtype", "int8"]),
        ("llama", ["--precision", "bf16", "--mesh", "pipeline=2"]),
        ("qwen3_moe", ["--quantize", "int8"]),
        ("gemma3_text", []),
        ("deepseek_v3", []),
        ("gpt_oss", ["--mesh", "model=2"]),
    ],
)
def test_answers_are_those_of_plain_decoding(shoal, tiny_model, family, flags):
    plain, none = answers(shoal, tiny_model(family), *flags, "--speculate", "off")
    guessed, right = answers(shoal, tiny_model(family), *flags)
    assert guessed == plain
    assert not any(none) and all(right[1:])
    assert len(json.loads(guessed[2][0].message.content)) >= 6
