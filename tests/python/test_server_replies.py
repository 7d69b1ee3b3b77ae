"""A run behind `shoal serve`: its template and stop tokens, tool calls, thinking and enforced formats."""

import json
import shutil
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
import transformers
from command import write_jsonl
from parrot import CALLS, PORT, TOOLS
from serving import Server, answer, from_user, summary


@pytest.fixture(scope="module")
def server(shoal, parrot_run):
    with Server(shoal, parrot_run) as running:
        yield running


def test_a_run_is_served_with_its_template_and_stop_token(server, parrot_run):
    tokens = server.post("/tokenize", messages=from_user("end"))["tokens"]
    assert (
        server.post("/detokenize", tokens=tokens)["prompt"]
        == "G<|im_start|>s:S<|done|><|im_start|>u:end<|done|><|im_start|>a:"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(parrot_run / "model")
    assert tokens == tokenizer.apply_chat_template(from_user("end"), add_generation_prompt=True)["input_ids"]
    assert answer(server, "end") == (None, "okENDx", [], "stop")
    assert server.complete(tokens).choices[0].text == "okENDx"


def test_an_adapter_keeps_its_own_template(shoal, tiny_model, tmp_path):
    (tmp_path / "own.jinja").write_text("{% for m in messages %}{{ m.content }}<|im_start|>{% endfor %}")
    data = write_jsonl(
        tmp_path / "rows.jsonl", [{"messages": [*from_user("q"), {"role": "assistant", "content": "a"}]}]
    )
    flags = ["--lora", 2, "--steps", 1, "--chat-template", tmp_path / "own.jinja"]
    shoal("train", tiny_model(), "--data", data, "--out", tmp_path / "run", *flags)
    with Server(shoal, tiny_model(), "--name", "base", "--adapter", f"own={tmp_path / 'run'}") as server:
        own, base = (
            server.chat("q", model=name, logit_bias={1: 100}, max_tokens=2) for name in ("own", "base")
        )
    assert (own.usage.prompt_tokens, own.choices[0].finish_reason) == (2, "stop")
    assert (base.usage.prompt_tokens, base.choices[0].finish_reason) == (20, "length")


def test_messages_reach_the_template_whole_and_as_text(server):
    def prompt(*messages):
        return server.post("/tokenize", messages=[{"role": role, "content": text} for role, text in messages])

    assert prompt(("developer", "x"), ("user", "y")) == prompt(("system", "x"), ("user", "y"))
    assert prompt(("human", "x"), ("model", "y"), ("Human", "z")) == prompt(
        ("user", "x"), ("assistant", "y"), ("user", "z")
    )
    assert prompt(("user", "<|done|>"))["count"] == prompt(("user", "12345678"))["count"]


def test_a_character_is_never_split(server):
    pieces = [chunk.choices[0].delta.content for chunk in server.chat("emoji", stream=True)]
    assert pieces == ["o", "k", "😀", "!", None]
    assert answer(server, "emoji", max_tokens=4) == (None, "ok\ufffd", [], "length")


def test_a_stop_string_over_several_tokens(server):
    assert answer(server, "end", stop="END") == (None, "ok", [], "stop")
    assert answer(server, "ent", stop="END") == (None, "okENT", [], "stop")


def test_thinking(server):
    assert answer(server, "think") == ("hmm", "yes", [], "stop")
    assert answer(server, "think", max_tokens=3) == ("hm", "", [], "length")
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert answer(server, "think", max_tokens=8, extra_body=off)[0] is None
    thinking, content, _, _ = answer(
        server, "think", extra_body={"response_format": schema_format({"const": 7})}
    )
    assert (thinking, content.strip()) == ("hmm", "7")


@pytest.mark.parametrize("style", CALLS)
def test_tool_calls(shoal, parrot_run, style):
    with Server(shoal, parrot_run, "--template-arg", f"style={style}") as server:
        called = (None, "", CALLS[style], "tool_calls")
        assert answer(server, style, tools=TOOLS) == called
        assert answer(server, style, tools=TOOLS, tool_choice="required") == called
        assert answer(server, style, tools=TOOLS, response_format={"type": "json_object"}) == called
        assert answer(server, style, tools=TOOLS, parallel_tool_calls=False)[2] == CALLS[style][:1]
        _, content, calls, _ = answer(server, style, tools=TOOLS, tool_choice="none")
        assert "Brest" in content and not calls

        message = server.chat(style, tools=TOOLS).choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "12:00"}
        history = [*from_user(style), message, result]
        assert server.chat(history, tools=TOOLS).choices[0].message.content == "At noon."

        # The model has only ever asked for Brest.
        only_cork = {**PORT, "properties": {"port": {"const": "Cork"}}}
        strict = [
            {"type": "function", "function": {"name": "tide", "parameters": only_cork, "strict": True}},
            TOOLS[1],
        ]
        calls = summary(server.chat(style, tools=strict).choices[0])[2]
        assert {call["arguments"]["port"] for call in calls if call["name"] == "tide"} == {"Cork"}
        assert server.chat(history, tools=strict).choices[0].message.content == "At noon."


def test_the_older_and_newer_ways_to_offer_tools(server):
    choice = server.chat("hermes", functions=[tool["function"] for tool in TOOLS]).choices[0]
    assert (choice.message.function_call.name, choice.finish_reason) == ("tide", "function_call")
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}
    calls = summary(server.chat("hermes", tools=TOOLS, tool_choice=allowed).choices[0])[2]
    assert {call["name"] for call in calls} == {"ping"}


def test_a_chat_goes_on_after_arguments_that_are_not_json(server):
    call = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"port": Bre'}}
    result = {"role": "tool", "tool_call_id": "a", "content": "Error"}
    history = [*from_user("hermes"), {"role": "assistant", "tool_calls": [call]}, result]
    assert "Bre" in server.prompt_text(history, tools=TOOLS)
    assert server.chat(history, tools=TOOLS, max_tokens=1).choices


@pytest.fixture(scope="module")
def babbler(shoal, tiny_model):
    """A random model, which only the constraint keeps in order."""
    with Server(shoal, tiny_model(max_position_embeddings=2048)) as running:
        yield running


def babble(server, **options):
    """The answers that ended; a bias towards closing quotes and brackets makes that most."""
    closers = {token: 4 for text in '"]},' for token in server.post("/tokenize", prompt=text)["tokens"][-1:]}
    reply = server.chat(
        "Go", **{"n": 24, "seed": 1, "temperature": 1.5, "max_tokens": 600, "logit_bias": closers, **options}
    )
    ended = [choice for choice in reply.choices if choice.finish_reason != "length"]
    assert len(ended) >= len(reply.choices) / 2
    return ended


def test_a_required_or_named_call_is_enforced(babbler):
    def calls(**options):
        answers = [summary(choice) for choice in babble(babbler, tools=TOOLS, **options)]
        assert {(content, finish) for _, content, _, finish in answers} == {("", "tool_calls")}
        return [calls for _, _, calls, _ in answers]

    assert "maxLength" in babbler.prompt_text("Go", tools=TOOLS, tool_choice="required")
    assert {call["name"] for each in calls(tool_choice="required") for call in each} == {"tide", "ping"}
    assert {len(each) for each in calls(tool_choice="required", parallel_tool_calls=False)} == {1}
    for (call,) in calls(tool_choice={"type": "function", "function": {"name": "tide"}}):
        assert call["name"] == "tide"
        jsonschema.validate(call["arguments"], PORT)


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def tuple_of(*schemas):
    return {"type": "array", "prefixItems": list(schemas), "items": False, "minItems": len(schemas)}


SCHEMAS = {
    "numbers": tuple_of(
        {"type": "integer", "exclusiveMinimum": -7, "maximum": 1234},
        {"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 0.3},
        {"type": "number", "minimum": -1e-3, "exclusiveMaximum": 0},
        {"type": ["number", "null"]},
    ),
    "strings": tuple_of(
        {"type": "string", "minLength": 2, "maxLength": 5},
        {"enum": ['say "é"', "😀", 1.5, None, {"a": [1]}]},
        {"type": "string", "enum": ["a", "abc", 1], "minLength": 2},
    ),
    "formats": tuple_of(
        *(
            {"type": "string", "format": name}
            for name in ["date", "time", "date-time", "uuid", "ipv4", "email"]
        )
    ),
    "objects": {
        "type": "object",
        "properties": {"a": {"type": "boolean"}, 'é"': {"type": "null"}, "b": {"const": 0}},
        "required": ["b", "c"],
        "additionalProperties": {"type": "string", "maxLength": 2},
    },
    "recursive": {
        "type": "object",
        "properties": {"leaves": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}},
        "required": ["leaves"],
    },
    "unions": {
        "$defs": {"small": {"type": "integer", "minimum": 0}},
        "oneOf": [
            {"allOf": [{"$ref": "#/$defs/small"}, {"maximum": 20}]},
            {"type": "string", "maxLength": 1},
        ],
    },
}


def assert_valid(choices, schema):
    draft = jsonschema.Draft202012Validator
    validator = draft(schema, format_checker=draft.FORMAT_CHECKER)
    for choice in choices:
        validator.validate(json.loads(choice.message.content))
    assert len({choice.message.content for choice in choices}) > 3


@pytest.mark.parametrize("name", SCHEMAS)
def test_an_answer_keeps_its_schema(babbler, name):
    assert_valid(babble(babbler, response_format=schema_format(SCHEMAS[name])), SCHEMAS[name])


def test_json_object(babbler):
    assert_valid(babble(babbler, response_format={"type": "json_object"}), {"type": "object"})


@pytest.mark.parametrize("name", ["gpt2", "phi-3-mini"])
def test_a_schema_over_a_published_vocabulary(shoal, tiny_model, shared_data, tmp_path, name):
    folder = shutil.copytree(tiny_model(vocab_size=50304, tie_word_embeddings=True), tmp_path / "model")
    shutil.copytree(
        shared_data / "tokenizers" / name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    schema = tuple_of(SCHEMAS["strings"], SCHEMAS["unions"]["oneOf"][1], {"type": "string", "maxLength": 40})
    with Server(shoal, folder) as server:
        assert_valid(babble(server, n=6, response_format=schema_format(schema)), schema)


class Herring(pydantic.BaseModel):
    kind: Literal["herring"]
    count: int = pydantic.Field(ge=1, le=500)


class Catch(pydantic.BaseModel):
    fish: list[Herring] = pydantic.Field(min_length=1, max_length=2)
    sold: bool | None


def test_the_clients_own_parsing(babbler):
    options = {"model": "any", "messages": from_user("Go")}
    parse = babbler.client.chat.completions.parse
    assert isinstance(parse(**options, response_format=Catch).choices[0].message.parsed, Catch)
    tools = {
        "tools": [openai.pydantic_function_tool(Catch)],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    (call,) = parse(**options, **tools).choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Catch)
