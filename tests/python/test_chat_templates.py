"""Chat templates against Jinja2 and transformers, through tests/drivers/render_chat.cpp."""

import copy
import itertools
import json
import re
from pathlib import Path

import pytest

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'Such as "Zürich"'},
        "days": {"type": "array", "items": {"type": "number"}, "description": "<1.5>"},
    },
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Looks up", "parameters": SCHEMA}}
]
ARGUMENTS = {"city": "Zürich", "days": [1, 2.5]}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


ROUNDS = [turn("user", " Hi é "), turn("assistant", "<b>One"), turn("user", "More"), turn("assistant", "Two")]
TOOL_USE = [
    turn("user", "Weather?"),
    turn("assistant", "", tool_calls=[CALL]),
    turn("tool", '{"sky": "clear"}', tool_call_id="abcdefghi"),
    turn("assistant", "Fine"),
]
THINKING = [
    turn("user", "Hi"),
    turn("assistant", "<think>\nHm\n</think>\n\nOne"),
    turn("user", "More"),
    turn("assistant", "Two", reasoning_content="Surely"),
]
CONVERSATIONS = [
    ROUNDS[:1],
    ROUNDS,
    [turn("system", "Be brief"), *ROUNDS[:3]],
    TOOL_USE[:3],
    TOOL_USE,
    THINKING,
]
# Of each sort that a template may leave out of those conversations.
PIECES = {"reasoning": "Surely", "tool": "Looks up", "call": "[1, 2.5]", "text": '"sky"'}
ENDS = ["<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>", "<｜end▁of▁sentence｜>", "</s>"]


@pytest.fixture(scope="module")
def ask(driver):
    def run(*requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        done = driver("render_chat")(input=lines)
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    return run


@pytest.fixture(scope="module")
def templates(shared_data):
    found = {path.stem: path.read_text() for path in sorted((shared_data / "templates").glob("*.jinja"))}
    assert found
    return found


@pytest.fixture(scope="module")
def peer(templates, tmp_path_factory):
    """A tokenizer of single bytes, with the special tokens of every template. It is saved at name_or_path."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    markers = r"<[|\uff5c][\w▁]+[|\uff5c]>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"
    core.add_special_tokens(sorted(set(re.findall(markers, "".join(templates.values())))))
    core.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.name_or_path = str(tmp_path_factory.mktemp("tokenizer"))
    tokenizer.save_pretrained(tokenizer.name_or_path)
    return tokenizer


def text_or_none(render, *args, **kwargs):
    try:
        return render(*args, **kwargs)
    except Exception:  # templates fail with any of Python's errors
        return None


def targets(peer, reply):
    runs = itertools.groupby(zip(reply["ids"], reply["is_target"], strict=True), key=lambda pair: pair[1])
    return [peer.decode([token for token, _ in run]) for is_target, run in runs if is_target]


def test_language_matches_jinja2(ask):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    variables = {
        "s": " Héllo  wörld ",
        "n": [3, 1, 2],
        "d": {"b": [1.0, None], "a": "x"},
        "rows": [{"k": "b", "v": [7]}, {"k": "a", "v": []}],
    }
    lines = (Path(__file__).parent / "jinja_snippets.txt").read_text().splitlines()
    first_faulty = lines.index("{{ missing.a }}")
    for newline in ("\n", "\r\n"):
        sources = [line.replace("⏎", newline) for line in lines]
        replies = ask(*({"source": source, "variables": variables} for source in sources))
        for i, (source, reply) in enumerate(zip(sources, replies, strict=True)):
            expected = text_or_none(lambda text: _compile_jinja_template(text).render(**variables), source)
            assert (expected is None) == (i >= first_faulty), source
            assert reply.get("text") == expected, (source, reply)


def test_every_template_renders_as_in_transformers(ask, peer, templates):
    cases = list(itertools.product(CONVERSATIONS, [None, TOOLS], [False, True]))
    requests = [{"messages": messages, "tools": tools, "prompt": prompt} for messages, tools, prompt in cases]
    for (name, source), args in itertools.product(templates.items(), [{}, {"enable_thinking": False}]):
        if args and "enable_thinking" not in source:
            continue
        load = {
            "load": peer.name_or_path,
            "template": source,
            "args": {k: json.dumps(v) for k, v in args.items()},
        }
        replies = ask(load, *requests)[1:]
        assert sum("text" in reply for reply in replies) >= 12, name
        for (messages, tools, prompt), reply in zip(cases, replies, strict=True):
            options = {"tools": tools, "chat_template": source, "add_generation_prompt": prompt, **args}
            expected = text_or_none(peer.apply_chat_template, messages, tokenize=False, **options)
            assert reply.get("text") == expected, (name, messages, reply)
            if "refusal" in reply:
                lost = re.search("does not write the (reasoning|tool|call|text)", reply["refusal"])[1]
                assert PIECES[lost] not in expected, (name, reply)
            elif prompt and expected is not None:
                assert reply["ids"] == peer.encode(expected, add_special_tokens=False), name


def test_targets_are_the_answers_and_follow_the_serving_prompt(ask, peer, templates):
    end = "(" + "|".join(map(re.escape, ENDS)) + ")"
    thought = r"(<think>\n\n</think>\n\n)?"
    call = r'[^\n]*\n?[^\n]*weather.*\{"city": "Zürich", "days": \[1, 2.5\]\}.*'
    as_sent = copy.deepcopy(TOOL_USE)
    del as_sent[1]["content"]
    as_sent[1]["tool_calls"][0]["function"]["arguments"] = json.dumps(ARGUMENTS)
    for name, source in templates.items():
        for messages, answers in [
            (ROUNDS, ["<b>One", "Two"]),
            (as_sent, [call, "Fine"]),
            (as_sent[:2], [call]),
            ([*as_sent, *as_sent], [call, "Fine"] * 2),
        ]:
            if "gemma" in name and len(messages) > 2 and messages[2]["role"] == "tool":
                continue  # it has no tool role
            tools = TOOLS if "tools" in re.findall(r"\w+", source) else None
            loaded, trained, served = ask(
                {"load": peer.name_or_path, "template": source},
                {"messages": messages, "tools": tools},
                {"messages": messages[:-1], "tools": tools, "prompt": True},
            )
            if messages is not ROUNDS and "tool_calls" not in source:
                assert "does not write the call" in trained["refusal"], name
                continue
            found = targets(peer, trained)
            assert len(found) == len(answers), (name, found)
            for text, answer in zip(found, answers, strict=True):
                match = re.fullmatch(thought + answer + end, text, re.DOTALL)
                assert match, (name, found)
                assert peer.convert_tokens_to_ids(match[2]) in loaded["stop_tokens"], name
            size = len(served["ids"])
            assert trained["ids"][:size] == served["ids"], name
            assert trained["is_target"][size - 1 : size + 1] == [False, True], name


@pytest.mark.parametrize(
    ("name", "thinking", "last"),
    [
        ("Qwen-Qwen3-0.6B", "true", "<think>\nSurely\n</think>\n\nTwo"),
        ("Qwen-Qwen3-0.6B", "false", "Two"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "true", "Surely\n</think>\n\nTwo"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "false", "Two"),
    ],
)
def test_reasoning_is_trained_when_the_prompt_leaves_room(ask, peer, templates, name, thinking, last):
    load = {"load": peer.name_or_path, "template": templates[name], "args": {"enable_thinking": thinking}}
    found = targets(peer, ask(load, {"messages": THINKING})[1])
    assert [re.sub("<[^<]*$", "", text).lstrip() for text in found] == ["One", last]


@pytest.mark.parametrize(
    ("name", "model_type", "end"),
    [
        ("phi-3-mini", "phi3", "<|end|>"),
        ("phi-3-mini", "llama", "<|end|>"),
        ("qwen2.5", "qwen2", "<|im_end|>"),
    ],
)
def test_real_tokenizers_and_their_saved_folders(ask, shared_data, tmp_path, name, model_type, end):
    """The saved folder has no config.json, like an adapter's."""
    from transformers import AutoTokenizer, GenerationConfig

    options = {
        "system": 'It\'s "{{ brief }}" é\n#}',
        "args": {"enable_thinking": "false", "extra": '{"a": [1.5]}'},
    }
    folder, copy_folder = tmp_path / "source", str(tmp_path / "copy")
    folder.mkdir()
    for file in (shared_data / "tokenizers" / name).iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    source = (
        "  {{ enable_thinking }}{{ extra }}"
        + json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    )
    question = {"messages": ROUNDS[:3], "prompt": True}
    loaded, prompt, trained, _, reloaded, prompt_again = ask(
        {"load": str(folder), "template": source, **options},
        question,
        {"messages": ROUNDS},
        {"save": copy_folder},
        {"load": copy_folder},
        question,
    )
    assert (reloaded, prompt_again) == (loaded, prompt)

    saved = AutoTokenizer.from_pretrained(copy_folder)
    assert saved.apply_chat_template(ROUNDS[:3], add_generation_prompt=True)["input_ids"] == prompt["ids"]
    assert saved.apply_chat_template(ROUNDS)["input_ids"] == trained["ids"]
    assert [text.strip() for text in targets(saved, trained)] == ["<b>One" + end, "Two" + end]
    assert GenerationConfig.from_pretrained(copy_folder).eos_token_id == loaded["stop_tokens"]
    assert saved.convert_tokens_to_ids(end) in loaded["stop_tokens"]
