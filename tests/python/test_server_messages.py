"""Anthropic's Messages API, through the official client with its types checked."""

import itertools
import json

import anthropic
import pytest
from parrot import CALLS, PORT
from serving import Server, from_user

TOOLS = [{"name": "tide", "input_schema": PORT}, {"name": "ping", "input_schema": {"type": "object"}}]


@pytest.fixture(scope="module")
def server(shoal, parrot_run):
    with Server(shoal, parrot_run) as running:
        yield running


def gist(message):
    blocks = [
        {"name": block.name, "arguments": block.input}
        if block.type == "tool_use"
        else (block.type, getattr(block, block.type))
        for block in message.content
    ]
    return blocks, message.stop_reason


def ask(server, messages, **options):
    """The message, which the client must also gather from a stream."""
    options = {"model": "any", "max_tokens": 200, "messages": from_user(messages), **options}
    whole = server.anthropic.messages.create(**options)
    with server.anthropic.messages.stream(**options) as stream:
        gathered = stream.get_final_message()
    assert (gist(gathered), gathered.stop_sequence) == (gist(whole), whole.stop_sequence)
    assert gathered.usage.output_tokens == whole.usage.output_tokens
    return whole


def test_what_ends_a_message(server):
    assert gist(ask(server, "end")) == ([("text", "okENDx")], "end_turn")
    assert gist(ask(server, "end", max_tokens=2)) == ([("text", "ok")], "max_tokens")
    stopped = ask(server, "end", stop_sequences=["?", "END"])
    assert (gist(stopped), stopped.stop_sequence) == (([("text", "ok")], "stop_sequence"), "END")


def test_thinking(server):
    def blocks(**thinking):
        return gist(ask(server, "think", thinking=thinking, max_tokens=12))[0]

    assert blocks(type="adaptive") == [("thinking", "hmm"), ("text", "yes")]
    assert blocks(type="adaptive", display="omitted") == [("thinking", ""), ("text", "yes")]
    assert blocks(type="enabled", budget_tokens=1)[0] == ("thinking", "h")
    assert all(kind == "text" for kind, _ in blocks(type="disabled"))


def test_the_events_of_a_stream(server):
    def events(question, **options):
        asked = {"model": "any", "max_tokens": 200, "messages": from_user(question), "stream": True}
        return list(server.anthropic.messages.create(**asked, **options))

    def kinds(events):
        names = (event.delta.type if event.type == "content_block_delta" else event.type for event in events)
        return [name.removeprefix("content_block_") for name, _ in itertools.groupby(names)]

    thought = ["start", "thinking_delta", "signature_delta", "stop"]
    ending = ["message_delta", "message_stop"]
    assert kinds(events("think")) == ["message_start", *thought, "start", "text_delta", "stop", *ending]
    calling = events("hermes", tools=TOOLS)
    assert kinds(calling) == ["message_start", *["start", "input_json_delta", "stop"] * 2, *ending]
    pieces = [
        each.delta.partial_json for each in calling if each.type == "content_block_delta" and not each.index
    ]
    assert len(pieces) > len("Brest")
    assert json.loads("".join(pieces)) == {"port": "Brest"}


@pytest.mark.parametrize("style", CALLS)
def test_a_tool_loop(shoal, parrot_run, style):
    with Server(shoal, parrot_run, "--template-arg", f"style={style}") as server:
        first = ask(server, style, tools=TOOLS)
        assert gist(first) == (CALLS[style], "tool_use")
        result = {"type": "tool_result", "tool_use_id": first.content[0].id, "content": "12:00"}
        history = [*from_user(style), {"role": "assistant", "content": first.content}]
        history.append({"role": "user", "content": [result]})
        assert gist(ask(server, history, tools=TOOLS)) == ([("text", "At noon.")], "end_turn")


def test_results_reach_the_model_in_the_order_of_the_calls(server):
    calls = [
        {"id": name, "type": "function", "function": {"name": "ping", "arguments": "{}"}} for name in "ab"
    ]
    results = [{"role": "tool", "tool_call_id": name, "content": f"for {name}"} for name in "ba"]
    prompt = server.prompt_text([*from_user("?"), {"role": "assistant", "tool_calls": calls}, *results])
    assert prompt.index("for a") < prompt.index("for b")


def test_a_call_that_is_cut_off_is_no_text(server):
    cut = ask(server, "hermes", tools=TOOLS, max_tokens=52)
    assert ([block.type for block in cut.content], cut.stop_reason) == (["tool_use"], "max_tokens")


def test_claude_codes_billing_line_is_no_part_of_the_prompt(server):
    def count(*texts):
        system = [{"type": "text", "text": text} for text in texts]
        return server.anthropic.messages.count_tokens(model="any", messages=from_user("end"), system=system)

    assert count("x-anthropic-billing-header: cc_version=2.1.37; cch=5a1f0;", "Be brief.") == count(
        "Be brief."
    )


def test_which_tools_may_be_called(server):
    def called(**choice):
        return [block.name for block in ask(server, "hermes", tools=TOOLS, tool_choice=choice).content]

    assert called(type="any", disable_parallel_tool_use=True) == ["tide"]
    assert called(type="tool", name="ping") == ["ping"]


def test_a_last_assistant_message_is_continued(server):
    assert gist(ask(server, [*from_user("end"), {"role": "assistant", "content": "okE"}]))[0] == [
        ("text", "NDx")
    ]


def test_a_structured_answer(server):
    schema = {"type": "integer", "minimum": 100, "maximum": 900, "multipleOf": 7}
    answer = ask(server, "think", output_config={"format": {"type": "json_schema", "schema": schema}})
    assert json.loads(answer.content[-1].text) in range(105, 901, 7)


def test_tokens_are_counted_as_they_are_used(server):
    system = [{"type": "text", "text": "Be brief. " * 5, "cache_control": {"type": "ephemeral"}}]
    asked = {"model": "any", "messages": from_user("end"), "system": system, "tools": TOOLS}
    counted = server.anthropic.messages.count_tokens(**asked).input_tokens
    for cached in (0, 64):
        usage = server.anthropic.messages.create(**asked, max_tokens=1).usage
        assert (usage.input_tokens, usage.cache_read_input_tokens) == (counted - cached, cached)
    assert [model.id for model in server.anthropic.models.list()] == [server.name]


@pytest.mark.parametrize(
    ("named", "body"),
    [
        ("web_search_20250305", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("image", {"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}]}),
        ("mcp_servers", {"mcp_servers": [{}]}),
        ("context_management.other", {"context_management": {"other": 1}}),
        ("prompt is too long", {"messages": from_user("a" * 300)}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_is_in_anthropics_shape(server, named, body):
    with pytest.raises(anthropic.BadRequestError, match=named) as refusal:
        ask(server, "end", extra_body=body)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == (
        "error",
        "invalid_request_error",
    )
