"""OpenAI's Responses API, through the official client with its types checked."""

import itertools
import json

import openai
import pytest
from parrot import CALLS, PORT, TOOLS
from serving import Server, from_user

FUNCTIONS = [{"type": "function", "parameters": None, "strict": False, **tool["function"]} for tool in TOOLS]


@pytest.fixture(scope="module")
def server(shoal, parrot_run):
    with Server(shoal, parrot_run) as running:
        yield running


def gist(item):
    if item.type == "function_call":
        return {"name": item.name, "arguments": json.loads(item.arguments)}
    if item.type == "custom_tool_call":
        return item.name, item.input
    return item.type, "".join(part.text for part in item.content or item.summary)


def respond(server, given, **options):
    """The response, whose items the client must also gather from a stream."""
    whole = server.strict.responses.create(model="any", input=given, **options)
    events = list(server.strict.responses.create(model="any", input=given, stream=True, **options))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    last = events[-1].response
    assert (events[-1].type, last.status) == (f"response.{whole.status}", whole.status)
    assert list(map(gist, last.output)) == list(map(gist, whole.output))
    assert [event.item for event in events if event.type == "response.output_item.done"] == last.output
    assert last.usage.total_tokens == whole.usage.total_tokens
    return whole


def kinds(events):
    return [kind.removeprefix("response.") for kind, _ in itertools.groupby(event.type for event in events)]


def test_text_and_reasoning(server):
    reply = respond(server, "think")
    assert list(map(gist, reply.output)) == [("reasoning", "hmm"), ("message", "yes")]
    chat = server.chat("think").usage
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (
        chat.prompt_tokens,
        chat.completion_tokens,
    )
    assert reply.usage.output_tokens_details.reasoning_tokens == len("hmm") + 2
    assert respond(server, "think", reasoning={"summary": "auto"}).output[0].summary[0].text == "hmm"
    assert (
        respond(server, "think", reasoning={"effort": "none"}, max_output_tokens=9).output[0].type
        != "reasoning"
    )
    cut = respond(server, "end", max_output_tokens=2)
    assert (cut.output_text, cut.incomplete_details.reason) == ("ok", "max_output_tokens")


def test_the_events_of_a_stream(server):
    def item(text, part=True):
        inner = [f"{text}.delta", f"{text}.done"]
        inner = ["content_part.added", *inner, "content_part.done"] if part else inner
        return ["output_item.added", *inner, "output_item.done"]

    with server.strict.responses.stream(model="any", input="think") as stream:
        events = list(stream)
        assert stream.get_final_response().output_text == "yes"
    assert kinds(events) == [
        "created",
        "in_progress",
        *item("reasoning_text"),
        *item("output_text"),
        "completed",
    ]

    with server.strict.responses.stream(model="any", input="hermes", tools=FUNCTIONS) as stream:
        events = list(stream)
    assert kinds(events)[2:-1] == item("function_call_arguments", part=False) * 2
    pieces = [event for event in events if event.type.endswith("arguments.delta") and event.output_index == 0]
    assert len(pieces) > len("Brest")
    assert json.loads(pieces[-1].snapshot) == {"port": "Brest"}


@pytest.mark.parametrize("style", CALLS)
def test_a_tool_loop(shoal, parrot_run, style):
    with Server(shoal, parrot_run, "--template-arg", f"style={style}") as server:
        first = respond(server, style, tools=FUNCTIONS)
        assert list(map(gist, first.output)) == CALLS[style]
        result = [{"type": "function_call_output", "call_id": first.output[0].call_id, "output": "12:00"}]
        references = [{"type": "item_reference", "id": item.id} for item in first.output]
        for given, options in [
            ([*from_user(style), *first.output, *result], {"store": False}),
            ([*from_user(style), *references, *result], {}),
            (result, {"previous_response_id": first.id}),
        ]:
            assert respond(server, given, tools=FUNCTIONS, **options).output_text == "At noon."


def test_which_tools_may_be_called(server):
    def called(**options):
        return [item.name for item in respond(server, "hermes", tools=FUNCTIONS, **options).output]

    ping = {"type": "function", "name": "ping"}
    assert called(parallel_tool_calls=False) == ["tide"]
    assert called(tool_choice=ping) == ["ping"]
    assert set(called(tool_choice={"type": "allowed_tools", "mode": "required", "tools": [ping]})) == {"ping"}
    custom = {
        "type": "custom",
        "name": "tide",
        "format": {"type": "grammar", "syntax": "regex", "definition": "a|b"},
    }
    (call,) = respond(server, "hermes", tools=[custom], tool_choice={"type": "custom", "name": "tide"}).output
    assert call.input in {"a", "b"}


def test_a_structured_answer(server):
    schema = {**PORT, "properties": {"port": {"type": "string", "pattern": "^[A-C]{3}$"}}}
    text = {"format": {"type": "json_schema", "name": "port", "schema": schema}}
    port = json.loads(respond(server, "think", text=text).output_text)["port"]
    assert len(port) == 3 and set(port) <= set("ABC")


def test_the_prompt_is_that_of_the_same_chat(server):
    def count(given, **options):
        return server.strict.responses.input_tokens.count(model="any", input=given, **options).input_tokens

    def chat_count(*messages):
        listed = [{"role": role, "content": text} for role, text in messages]
        return server.post("/tokenize", messages=listed)["count"]

    parts = [{"role": "user", "content": [{"type": "input_text", "text": "end"}]}]
    assert count(parts, instructions="Be brief") == chat_count(("system", "Be brief"), ("user", "end"))
    # Instructions are not carried over.
    first = server.client.responses.create(model="any", input="end", instructions="S")
    turns = [("user", "end"), ("assistant", "okENDx"), ("user", "more")]
    assert count("more", previous_response_id=first.id) == chat_count(*turns)
    begun = {"role": "assistant", "content": "okE", "status": "incomplete"}
    assert respond(server, [*parts, begun]).output_text == "NDx"


def test_the_store(server):
    responses = server.strict.responses
    kept = responses.create(model="any", input="end")
    assert responses.retrieve(kept.id) == kept
    stranger = server.client.with_options(api_key="other").responses
    unkept = responses.create(model="any", input="end", store=False)
    for client, name in [(stranger, kept.id), (responses, unkept.id)]:
        with pytest.raises(openai.NotFoundError):
            client.retrieve(name)
        with pytest.raises(openai.BadRequestError) as refusal:
            client.create(model="any", input="more", previous_response_id=name)
        assert refusal.value.code == "previous_response_not_found"
    responses.delete(kept.id)
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(kept.id)


@pytest.mark.parametrize(
    ("named", "body"),
    [
        ("web_search", {"tools": [{"type": "web_search"}]}),
        ("mcp", {"tools": [{"type": "mcp", "server_label": "x"}]}),
        ("input_image", {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "x"}]}]}),
        ("background", {"background": True}),
        ("conversation", {"conversation": "x"}),
        ("reasoning.effort", {"reasoning": {"effort": "hard"}}),
        ("input", {"input": []}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(server, named, body):
    with pytest.raises(openai.BadRequestError, match=named):
        server.client.responses.create(model="any", input="end", stream=True, extra_body=body)
