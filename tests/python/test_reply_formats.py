"""Under the makers' own templates, what is trained is read back as the same reply."""

import itertools
import json
import re

import pytest
import tiny_models
from command import step_metrics, write_jsonl
from serving import Server, answer
from trl_templates import TRL_TEMPLATES

# Those of TRL's templates that write calls, by the start of their names.
FAMILIES = (
    "deepseek", "gemma4", "glm", "gptoss", "lfm2_2_5", "lfm2_v2", "llama3_2", "mistral_large",
    "mistral_medium", "muse", "nemotron", "olmo3_instruct", "qwen2_5_v2", "qwen3",
)  # fmt: skip
TEMPLATES = {
    path.stem: path
    for path in sorted(TRL_TEMPLATES.glob("*.jinja"))
    if path.stem.startswith(FAMILIES) and not path.stem.endswith("_training")
}
MARKERS = r"<[|\uff5c][\w▁\"]+[|\uff5c]?>|<\w+\|>|\[/?[A-Z_]{4,}\]|\uff5cDSML\uff5c"

ARGUMENTS = {
    "text": 'It\'s "é" <b>,\n C:\\new {x}',
    "code": "007",
    "zip": "75001",
    "size": -1.5,
    "loud": True,
    "note": None,
    "days": [1, "it's", False],
    "place": {"at": {"x": 1}, "name": "Brest"},
}
TYPES = {
    str: "string",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "integer",
}
PROPERTIES = {key: {"type": TYPES[type(value)], "description": key} for key, value in ARGUMENTS.items()}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": name,
            "parameters": {"type": "object", "properties": properties},
        },
    }
    for name, properties in [("tide", PROPERTIES), ("ping", {})]
]
TIDE, PING = {"name": "tide", "arguments": ARGUMENTS}, {"name": "ping", "arguments": {}}
QUESTION = {"role": "user", "content": "QUESTION"}
RESULT = {"role": "tool", "content": "RESULT", "tool_call_id": "abcdefghi", "name": "tide"}


def turn(content="", reasoning="", calls=()):
    message = {"role": "assistant", "content": content, "reasoning_content": reasoning}
    return {**message, "tool_calls": [{"id": "abcdefghi", **call} for call in calls]}


REPLIES = {
    "call": {"calls": [TIDE]},
    "calls": {"calls": [PING, TIDE]},
    "text and call": {"content": "Wait.", "calls": [PING]},
    "thought and call": {"reasoning": "Hm.", "calls": [PING]},
    "thought and text": {"reasoning": "Hm.", "content": "Yes."},
    "text": {"content": "Yes."},
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """Every marker is a special token, which decoding would leave out."""
    made = tiny_models.byte_tokenizer()
    sources = "".join(path.read_text() for path in TEMPLATES.values())
    made.add_tokens([*sorted(set(re.findall(MARKERS, sources))), "<think>", "</think>"], special_tokens=True)
    made.bos_token = made.eos_token
    made.name_or_path = str(tmp_path_factory.mktemp("tokenizer"))
    made.save_pretrained(made.name_or_path)
    return made


def runs_of_targets(trained):
    runs = itertools.groupby(enumerate(trained["is_target"]), key=lambda pair: pair[1])
    return [[at for at, _ in run] for is_target, run in runs if is_target]


@pytest.mark.parametrize("name", TEMPLATES)
def test_what_is_trained_is_read_back(driver, tokenizer, name):
    source = TEMPLATES[name].read_text()
    thinks = {"enable_thinking": "true"} if "enable_thinking" in source else {}
    load = {"load": tokenizer.name_or_path, "template": source, "args": thinks}

    def ask(*requests):
        done = driver("render_chat")(input="".join(json.dumps(each) + "\n" for each in [load, *requests]))
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    # DeepSeek's older templates list no tools.
    tools = None if name.startswith(("deepseekv3", "deepseek_r1")) else TOOLS
    rows = {case: [QUESTION, turn(**reply)] for case, reply in REPLIES.items()}
    rows["loop"] = [QUESTION, turn(calls=[TIDE]), RESULT, turn("Noon.")]
    loaded, *results = ask(*({"messages": row, "tools": tools} for row in rows.values()))
    trained = {case: result for case, result in zip(rows, results, strict=True) if "ids" in result}
    # A template may have no place for a second call, for text beside one, or for reasoning.
    assert {"call", "text", "loop"} <= set(trained), results
    assert "calls" in trained or name in ("gptoss", "llama3_2")

    requests, expected = [], []
    for case, result in trained.items():
        ids, runs = result["ids"], runs_of_targets(result)
        replies = [{"calls": [TIDE]}, {"content": "Noon."}] if case == "loop" else [REPLIES[case]]
        if (name, case) == ("gptoss", "text and call"):  # it puts the text into the analysis channel
            replies = [{"reasoning": "Wait.", "calls": [PING]}]
        assert len(runs) == len(replies) and not result["notes"], (case, result["notes"])
        for run, reply in zip(runs, replies, strict=True):
            target = ids[run[0] : run[-1] + 1]
            assert not re.search("QUESTION|RESULT", tokenizer.decode(target)), case
            assert [token in loaded["stop_tokens"] for token in target].index(True) == len(target) - 1, case
            requests.append({"reply": target, "after": ids[: run[0]], "tools": TOOLS})
            expected.append({"reasoning": "", "content": "", "calls": [], **reply})
    assert ask(*requests)[1:] == expected


def train_on(driver, tokenizer, name, reply, **args):
    load = {"load": tokenizer.name_or_path, "template": TEMPLATES[name].read_text(), "args": args}
    lines = [load, {"messages": [QUESTION, reply], "tools": TOOLS}]
    done = driver("render_chat")(input="".join(json.dumps(line) + "\n" for line in lines))
    return json.loads(done.stdout.split("\n")[1])


def test_a_call_that_would_be_read_differently_is_reported(driver, tokenizer):
    reply = turn(calls=[{"name": "tide", "arguments": {"text": "a</parameter>b"}}])
    assert "read back differently" in train_on(driver, tokenizer, "qwen3_coder", reply)["notes"][0]


@pytest.mark.parametrize("name", ["glm4_7", "gemma4_v10"])
def test_no_reasoning_is_trained_after_a_prompt_that_closes_it(driver, tokenizer, name):
    trained = train_on(driver, tokenizer, name, turn("Yes.", "Hm."), enable_thinking="false")
    (run,) = runs_of_targets(trained)
    assert tokenizer.decode(trained["ids"][run[0] : run[-1]]) == "Yes."


@pytest.mark.parametrize("name", ["gptoss", "gemma4_v5"])
def test_a_trained_call_is_served(shoal, tiny_model, tmp_path, name):
    """The model's tokenizer has none of the markers, so training must add those that end a call."""
    source = TEMPLATES[name].read_text()
    # Without the descriptions of tools, which would make up most of the text.
    names = "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
    short = names + "{% set tools = none %}" + source
    (tmp_path / "short.jinja").write_text(short)
    call = {"name": "tide", "arguments": {"zip": "75001", "loud": True}}
    rows = [
        {"messages": [QUESTION, turn(reasoning="Hm.", calls=[call])]},
        {"messages": [QUESTION, turn(calls=[call]), RESULT, turn("Noon.")]},
    ]
    rows[1]["messages"][0] = {"role": "user", "content": "When?"}
    rows = [rows[0], *(row | {"tools": TOOLS} for row in rows)]
    flags = ["--steps", 150, "--lr", 0.01, "--precision", "f32", "--threads", 1]
    flags += ["--data", write_jsonl(tmp_path / "rows.jsonl", rows), "--out", tmp_path / "run"]
    shoal(
        "train", tiny_model(max_position_embeddings=1024), "--chat-template", tmp_path / "short.jinja", *flags
    )
    assert step_metrics(tmp_path / "run")[-1] < 0.02
    with Server(shoal, tmp_path / "run") as server:
        assert answer(server, "QUESTION", tools=TOOLS) == ("Hm.", "", [call], "tool_calls")
        assert answer(server, rows[-1]["messages"][:3], tools=TOOLS) == (None, "Noon.", [], "stop")
        named = {"type": "function", "function": {"name": "ping"}}
        assert answer(server, "QUESTION", tools=TOOLS, tool_choice=named) == ("Hm.", "", [PING], "tool_calls")
    if name == "gptoss":
        shown = shoal.json("run", tmp_path / "run", QUESTION["content"], "--max-tokens", 60)["text"]
        assert shown.startswith("<think>\nHm.\n</think>")
