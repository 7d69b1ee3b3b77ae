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
        ("qwen3_5_text", ["--mesh", "pipeline=2"]),
        ("nemotron_h", []),
    ],
)
def test_answers_are_those_of_plain_decoding(shoal, tiny_model, family, flags):
    plain, none = answers(shoal, tiny_model(family), *flags, "--speculate", "off")
    guessed, right = answers(shoal, tiny_model(family), *flags)
    assert guessed == plain
    assert not any(none) and all(right[1:])
    assert len(json.loads(guessed[2][0].message.content)) >= 6


def test_xla_gives_the_same_tokens(shoal, tiny_model):
    plain, _ = answers(shoal, tiny_model("llama"), "--precision", "f32", "--speculate", "off")
    guessed, right = answers(shoal, tiny_model("llama"), "--device", "xla-cpu")
    assert [each[0].message for each in guessed] == [each[0].message for each in plain]
    assert all(right[1:])


def test_a_draft_changes_nothing_and_is_planned_for(shoal, tiny_model):
    model, draft = tiny_model("llama", num_hidden_layers=12), tiny_model("qwen3", num_hidden_layers=1)
    plain, _ = answers(shoal, model, "--speculate", "off")
    drafted, right = answers(shoal, model, "--draft", draft, "--mesh", "pipeline=2")
    assert drafted == plain
    assert right != answers(shoal, model)[1]

    def planned(*flags):
        return shoal.json("plan", "serve", model, "--cache-tokens", 512, *flags)["peak_bytes"]

    assert planned("--draft", draft) > planned()


def test_a_draft_that_cannot_help_is_refused(shoal, tiny_model):
    model = tiny_model("llama")
    assert "at most half as many" in shoal.refuses("run", model, "Hi", "--draft", model)
    assert "no effect with --speculate off" in shoal.refuses(
        "run", model, "Hi", "--draft", model, "--speculate", "off"
    )
