"""`shoal serve` through the official client, against transformers."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import reference
import torch
import transformers
from serving import Server, from_user
from test_adapters import save_from_peft
from tiny_models import EOS, SPECIAL_TOKENS, VOCABULARY, byte_tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

TOKENIZER = byte_tokenizer()
PROMPT = "The tide is out"
NO_EOS = {"ignore_eos": True}
# How a response spells each token.
IDS = {token: index for index, token in enumerate(SPECIAL_TOKENS)} | {
    chr(byte) if byte < 128 else f"bytes:\\x{byte:02x}": TOKENIZER.convert_tokens_to_ids(letter)
    for byte, letter in bytes_to_unicode().items()
}


@pytest.fixture(scope="module")
def server(shoal, tiny_model):
    with Server(shoal, tiny_model(), "--name", "org/tiny") as running:
        yield running


@pytest.fixture(scope="module")
def model(tiny_model):
    return reference.load(tiny_model())


def ids_of(choice):
    return [IDS[token] for token in choice.logprobs.tokens]


@torch.no_grad()
def log_probs(model, ids):
    """Row i is what follows ids[i]."""
    return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def score_error(model, choice, unechoed=""):
    """How far the scores of a choice, and of its alternatives, are from one forward pass."""
    prompt, ids, scores = TOKENIZER.encode(unechoed), ids_of(choice), choice.logprobs
    rows = [None, *log_probs(model, prompt + ids[:-1]).tolist()][len(prompt) :]
    errors = []
    for row, token, score, likeliest in zip(
        rows, ids, scores.token_logprobs, scores.top_logprobs, strict=True
    ):
        if row:
            errors += [row[token] - score, max(row) - max(likeliest.values())]
            errors += [row[IDS[text]] - other for text, other in likeliest.items()]
    return max(map(abs, errors))


def test_models_and_tokens(server):
    assert [each.id for each in server.client.models.list()] == ["org/tiny"]
    assert server.client.models.retrieve("org/tiny").max_model_len == 256
    ids = TOKENIZER.encode("é<|im_end|>")
    assert server.post("/tokenize", prompt="é<|im_end|>") == {"count": 3, "max_model_len": 256, "tokens": ids}
    assert server.post("/detokenize", tokens=ids) == {"prompt": "é<|im_end|>"}
    assert server.client.get(f"{server.url}/health", cast_to=object) == {"status": "ok"}


def test_a_chat_is_transformers(server, model):
    prompt = TOKENIZER.apply_chat_template(from_user(PROMPT), add_generation_prompt=True)["input_ids"]
    assert server.post("/tokenize", messages=from_user(PROMPT))["tokens"] == prompt
    reply = server.chat(PROMPT, max_completion_tokens=12, logprobs=True, top_logprobs=3)
    choice = reply.choices[0]
    ids = [IDS[entry.token] for entry in choice.logprobs.content]
    assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
    assert choice.message.content == TOKENIZER.decode(ids, skip_special_tokens=True)
    for entry, row in zip(
        choice.logprobs.content, log_probs(model, prompt + ids)[len(prompt) - 1 : -1], strict=True
    ):
        scores, tokens = row.topk(3)
        assert [IDS[other.token] for other in entry.top_logprobs] == tokens.tolist()
        assert [other.logprob for other in entry.top_logprobs] == pytest.approx(scores.tolist(), abs=1e-4)
        assert (entry.bytes, entry.logprob) == (entry.top_logprobs[0].bytes, entry.top_logprobs[0].logprob)
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (
        len(prompt),
        12,
        len(prompt) + 12,
    )
    assert server.chat(PROMPT, max_tokens=1).usage.prompt_tokens_details.cached_tokens == 32


def test_a_streamed_chat_equals_the_whole(server):
    options = {
        "model": "any",
        "messages": from_user("Hi"),
        "n": 3,
        "seed": 5,
        "temperature": 1,
        "max_tokens": 40,
    }
    whole = server.client.chat.completions.create(**options, logprobs=True)
    chunks = list(
        server.client.chat.completions.create(
            **options, logprobs=True, stream=True, stream_options={"include_usage": True}
        )
    )
    assert len({chunk.id for chunk in chunks}) == 1
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
        streamed = [entry.bytes for part in parts for entry in part.logprobs.content]
        assert streamed == [entry.bytes for entry in choice.logprobs.content]


def test_a_streamed_completion_equals_the_whole(server):
    options = {"n": 2, "seed": 5, "temperature": 1, "max_tokens": 30, "echo": True, "logprobs": 0}
    whole = server.complete(["é one", "two"], **options)
    chunks = list(server.complete(["é one", "two"], **options, stream=True))
    assert [choice.text[:3] for choice in whole.choices] == ["é o", "é o", "two", "two"]
    assert whole.usage.prompt_tokens == 9
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert [token for part in parts for token in part.logprobs.tokens] == choice.logprobs.tokens


def test_echo_scores_a_prompt(server, model):
    for prompt in ["aé b", TOKENIZER.encode("aé b")]:
        choice = server.complete(prompt, echo=True, max_tokens=0, logprobs=2).choices[0]
        assert (choice.text, choice.logprobs.token_logprobs[0]) == ("aé b", None)
        assert [choice.logprobs.text_offset[index] for index in (0, 1, 3, 4)] == [0, 1, 2, 3]
        assert score_error(model, choice) < 1e-4


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_scores_do_not_depend_on_what_shares_the_batch(shoal, tiny_model, tmp_path, family):
    base = tiny_model(family)
    models = {
        "base": reference.load(base),
        "wide": save_from_peft(base, tmp_path / "wide"),
        "narrow": save_from_peft(base, tmp_path / "narrow", r=2, target_modules=["q_proj", "v_proj"]),
    }
    adapters = ["--adapter", f"wide={tmp_path / 'wide'}", "--adapter", f"narrow={tmp_path / 'narrow'}"]
    prompts = [(PROMPT * 5)[:length] for length in (1, 20, 33, 70)]
    options = {"max_tokens": 48, "temperature": 1, "seed": 1, "logprobs": 1, "extra_body": NO_EOS}
    with Server(shoal, base, "--name", "base", *adapters, "--cache-tokens", 640) as server:
        assert [each.id for each in server.client.models.list()] == list(models)
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda name: server.complete(prompts, model=name, **options), models))
        assert [reply.model for reply in replies] == list(models)
        for reply in replies:
            for prompt, choice in zip(prompts, reply.choices, strict=True):
                assert score_error(models[reply.model], choice, prompt) < 1e-4
        metrics = server.metrics()
        assert metrics["steps_total"] < metrics["generated_tokens_total"] / 3
        with pytest.raises(openai.NotFoundError, match="there are base, wide, narrow"):
            server.complete("a", model="other")


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("mistral", {}),
        ("qwen2", {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}),
    ],
    ids=["windowed", "mixed"],
)
def test_sliding_windows_give_back_their_pages(shoal, tiny_model, family, config):
    folder = tiny_model(family, sliding_window=20, max_position_embeddings=2048, **config)
    model = reference.load(folder)
    greedy = {"max_tokens": 40, "temperature": 0, "logprobs": 1, "extra_body": NO_EOS}
    with Server(shoal, folder, "--max-batch", 2) as server:
        # Four windows of two pages and a step of 16, beside two whole contexts for full attention.
        assert server.metrics()["cache_pages"] == 24 + (128 if config else 0)
        prompt = TOKENIZER.encode(PROMPT * 70)
        for cached in (0, 1088):
            reply = server.complete(prompt, **greedy)
            assert reply.usage.prompt_tokens_details.cached_tokens == cached
            ids, scores = ids_of(reply.choices[0]), reply.choices[0].logprobs.token_logprobs
            expected = log_probs(model, prompt + ids[:-1])[len(prompt) - 1 :].max(-1)
            assert ids == expected.indices.tolist()
            assert scores == pytest.approx(expected.values.tolist(), abs=1e-4)
            prompt += ids + TOKENIZER.encode(PROMPT)


@pytest.mark.parametrize(
    ("flags", "bound"),
    [
        (["--kv-dtype", "bf16"], 0.1),
        (["--kv-dtype", "int8"], 0.2),
        (["--precision", "bf16"], 0.2),
        (["--quantize", "int8"], 0.3),
        (["--quantize", "int4", "--kv-dtype", "int8"], 2),
    ],
    ids=str,
)
def test_fewer_bits_stay_near(shoal, tiny_model, flags, bound):
    """Unrelated scores of this model differ by 5 and more."""
    folder = tiny_model(hidden_size=64, intermediate_size=96, num_attention_heads=4)
    with Server(shoal, folder, *flags) as server:
        choice = server.complete(PROMPT, echo=True, logprobs=1, max_tokens=30, extra_body=NO_EOS).choices[0]
    assert 1e-3 < score_error(reference.load(folder), choice) < bound


def test_a_seed_fixes_the_answers(server):
    def texts(**options):
        return [choice.text for choice in server.complete(PROMPT, temperature=1, **options).choices]

    three = texts(seed=7, n=3)
    assert texts(seed=7, n=3) == three
    assert texts(seed=7) == three[:1]
    assert len({*three, *texts(seed=-8), *texts(extra_body=NO_EOS), *texts(extra_body=NO_EOS)}) == 6


@pytest.mark.parametrize(
    ("option", "warper"),
    [
        ({"top_k": 4}, transformers.TopKLogitsWarper(4)),
        ({"top_p": 0.4}, transformers.TopPLogitsWarper(0.4)),
        ({"min_p": 0.3}, transformers.MinPLogitsWarper(0.3)),
    ],
    ids=["top_k", "top_p", "min_p"],
)
def test_tokens_are_drawn_as_transformers_would(server, model, option, warper):
    chances = warper(None, log_probs(model, TOKENIZER.encode(PROMPT))[-1:] / 0.6)[0].softmax(-1)
    drawn = Counter()
    for seed in range(4):
        reply = server.complete(
            PROMPT, n=128, seed=seed, max_tokens=1, temperature=0.6, logprobs=0, extra_body=option
        )
        drawn.update(ids_of(choice)[0] for choice in reply.choices)
    assert set(drawn) == set(chances.nonzero().flatten().tolist())
    assert len(drawn) > 1
    for token, count in drawn.items():
        expected = 512 * chances[token].item()
        assert count == pytest.approx(expected, abs=4 * expected**0.5)


@pytest.mark.parametrize(
    "option",
    [
        {"presence_penalty": -1.5},
        {"frequency_penalty": -0.4, "presence_penalty": 0.1},
        {"frequency_penalty": 2},
        {"repetition_penalty": 0.6},
        {"logit_bias": {"70": 2.5, "71": -100}},
    ],
    ids=str,
)
def test_penalties_and_bias(server, model, option):
    prompt = TOKENIZER.encode(PROMPT)
    options = {"max_tokens": 30, "logprobs": 0}
    answer = ids_of(server.complete(PROMPT, **options, extra_body=option | NO_EOS).choices[0])
    assert answer != ids_of(server.complete(PROMPT, **options, extra_body=NO_EOS).choices[0])
    ids = torch.tensor([prompt + answer])
    repetition = transformers.RepetitionPenaltyLogitsProcessor(option.get("repetition_penalty", 1.0))
    for step, row in enumerate(model(ids).logits[0, len(prompt) - 1 : -1].detach()):
        logits = repetition(ids[:, : len(prompt) + step], row[None])[0]
        counts = torch.tensor(answer[:step], dtype=int).bincount(minlength=VOCABULARY)
        logits -= counts * option.get("frequency_penalty", 0) + (counts > 0) * option.get(
            "presence_penalty", 0
        )
        for token, bias in option.get("logit_bias", {}).items():
            logits[int(token)] += bias
        assert logits.argmax() == answer[step]


def test_what_ends_an_answer(server):
    def ending(token, **options):
        reply = server.complete(PROMPT, max_tokens=3, logit_bias={token: 100}, **options)
        return reply.choices[0].text, reply.choices[0].finish_reason, reply.usage.completion_tokens

    assert ending(EOS) == ("", "stop", 1)
    assert ending(EOS, extra_body=NO_EOS) == ("", "length", 3)
    assert ending(IDS["<|im_start|>"], stop="<|im_start|>") == ("", "stop", 1)
    assert ending(IDS["a"], stop=["b", "aa"]) == ("", "stop", 2)
    assert ending(IDS["a"], stop="ab") == ("aaa", "length", 3)
    assert ending(EOS, extra_body={"min_tokens": 2})[1:] == ("stop", 3)
    assert ending(IDS["a"], stop="a", extra_body={"min_tokens": 2}) == ("aa", "stop", 3)


def test_the_context_ends_an_answer_or_refuses_a_prompt(shoal, tiny_model):
    with Server(shoal, tiny_model(), "--context", 32) as server:
        reply = server.complete("a" * 31, max_tokens=100, extra_body=NO_EOS)
        assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 32)
        for length in (32, 33):
            with pytest.raises(openai.BadRequestError, match=f"{length} tokens.* 32") as refusal:
                server.complete("a" * length, stream=True)
            assert refusal.value.code == "context_length_exceeded"


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


PING = [{"type": "function", "function": {"name": "ping"}}]
REFUSED_IN_CHAT = [
    ("temprature", {"temprature": 1}),
    ("temperature", {"temperature": -1}),
    ("top_p", {"top_p": "all"}),
    ("n", {"n": 0}),
    ("max_tokens", {"max_tokens": 1.5}),
    ("max_tokens", {"max_tokens": 1, "max_completion_tokens": 2}),
    ("seed", {"seed": 0.5}),
    ("stop", {"stop": [""]}),
    ("stop", {"stop": {"a": "b"}}),
    ("logit_bias", {"logit_bias": {str(VOCABULARY): 1}}),
    ("logit_bias.1", {"logit_bias": {"1": 101}}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
    ("stream_options.other", {"stream": True, "stream_options": {"other": True}}),
    ("modalities", {"modalities": ["audio"]}),
    ("reasoning_effort", {"reasoning_effort": "hard"}),
    ("min_tokens", {"min_tokens": 3, "max_tokens": 2}),
    ("web_search_options", {"web_search_options": {}}),
    ("messages", {"messages": []}),
    ("messages", {"messages": 3}),
    (
        "messages",
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
    ),
    ("chat_template_kwargs", {"chat_template_kwargs": {"messages": []}}),
    ("tools", {"tools": PING}),
    ("tools", {"tools": [{"type": "custom", "name": "x"}], "tool_choice": "none"}),
    ("tools", {"tools": [3]}),
    ("tool_choice", {"tool_choice": "required"}),
    (
        "tool_choice.function.name",
        {"tools": PING, "tool_choice": {"type": "function", "function": {"name": "x"}}},
    ),
    ("response_format.type", {"response_format": {"type": "yaml"}}),
    ("response_format", {"response_format": schema_format({"contains": {}})}),
    ("ignore_eos", {"response_format": {"type": "json_object"}, "ignore_eos": True}),
]
REFUSED_IN_COMPLETIONS = [
    ("prompt", {"prompt": None}),
    ("prompt", {"prompt": []}),
    ("prompt", {"prompt": [VOCABULARY]}),
    ("prompt", {"prompt": ["a"] * 9, "n": 128}),
    ("best_of", {"best_of": 3}),
    ("suffix", {"suffix": "end"}),
    ("logprobs", {"logprobs": True}),
]


def test_what_cannot_be_honoured_is_refused_by_name(server):
    for ask, cases in [(server.chat, REFUSED_IN_CHAT), (server.complete, REFUSED_IN_COMPLETIONS)]:
        for name, body in cases:
            with pytest.raises(openai.BadRequestError) as refusal:
                pytest.fail(f"{body} gave {ask('Hi', extra_body=body)}")
            assert (refusal.value.param, refusal.value.type) == (name, "invalid_request_error")
            assert f"'{name}'" in refusal.value.body["message"]
    assert server.chat("Hi", max_tokens=1, user="ada", store=False, extra_body={"audio": None}).choices


def test_hints_change_nothing(server):
    hints = {
        "store": True,
        "prediction": {"type": "content", "content": "x"},
        "prompt_cache_retention": "24h",
        "service_tier": "flex",
        "verbosity": "low",
        "reasoning_effort": "high",
    }
    assert server.chat("Hi", max_tokens=9, **hints).choices == server.chat("Hi", max_tokens=9).choices
    assert server.chat("Hi", max_tokens=-1, extra_body=NO_EOS).usage.total_tokens == 256


def test_a_last_assistant_message_is_continued_as_in_transformers(server):
    messages = [*from_user(PROMPT), {"role": "assistant", "content": "It is "}]
    prompt = TOKENIZER.apply_chat_template(messages, continue_final_message=True)["input_ids"]
    assert server.post("/tokenize", messages=messages, continue_final_message=True)["tokens"] == prompt
    reply = server.chat(messages, max_tokens=9, extra_body={"continue_final_message": True})
    assert reply.choices[0].message.content == server.complete(prompt, max_tokens=9).choices[0].text


def test_effort_reaches_the_template_as_a_level_that_it_knows(shoal, tiny_model, tmp_path):
    (tmp_path / "template.jinja").write_text(
        "{% if reasoning_effort | default('low') not in ['low', 'high'] %}{{ raise_exception('no such') }}"
        "{% endif %}{{ reasoning_effort }} {{ enable_thinking }}"
        "{% for m in messages %}:{{ m.content }}{% endfor %}"
    )
    with Server(shoal, tiny_model(), "--chat-template", tmp_path / "template.jinja") as server:
        prompts = [
            server.prompt_text("a", reasoning_effort=effort) for effort in [None, "none", "low", "max"]
        ]
    assert prompts == [" :a", "low False:a", "low True:a", "high True:a"]


def test_a_faulty_adapter_flag_is_refused(shoal, tiny_model, tmp_path):
    def refusal(*adapters):
        flags = [word for adapter in adapters for word in ("--adapter", adapter)]
        return shoal.refuses("serve", tiny_model(), "--port", 0, "--name", "base", *flags, timeout=60)

    save_from_peft(tiny_model("qwen3"), tmp_path)
    assert "_proj" in refusal(f"other={tmp_path}")
    assert "needs a name" in refusal(f"base={tmp_path}")
    assert "is a whole model" in refusal(f"whole={tiny_model()}")
