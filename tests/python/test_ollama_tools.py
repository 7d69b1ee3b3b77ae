"""Tools under the makers' templates, in the real Ollama."""

import json

import gguf_peers
import pytest
import tiny_models
import transformers
from command import step_metrics, write_jsonl
from reference import copy_model
from trl_templates import TRL_TEMPLATES

# Ollama keeps only these keys of a tool, in this order, and sorts the properties.
PORT = {"type": "string", "description": 'A "port", <b>: é & C:\\'}
DAYS = {"type": "number", "description": "Days"}
PARAMETERS = {"type": "object", "required": ["port"], "properties": {"days": DAYS, "port": PORT}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Says", "parameters": PARAMETERS}}
    for name in ("tide", "wind")
]
TIDE = {"name": "tide", "arguments": {"days": 2, "port": "Le Conquet, {FR}"}}
SYSTEM = {"role": "system", "content": "Be kind."}
QUESTION = {"role": "user", "content": "When?"}
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "call00001", "type": "function", "function": TIDE}],
}
RESULT = {"role": "tool", "content": "12:00", "tool_call_id": "call00001", "name": "tide"}
ANSWER = {"role": "assistant", "content": "At noon."}
CHATS = [
    [QUESTION],
    [SYSTEM, QUESTION, CALL, RESULT],
    [QUESTION, CALL, RESULT, CALL, RESULT],
    [SYSTEM, QUESTION, CALL, RESULT, ANSWER, QUESTION, CALL, RESULT],
]
REWRITTEN = [
    "glm4_7",
    "glm4moe",
    "gptoss",
    "lfm2_2_5",
    "mistral_medium_3_5",
    "olmo3_instruct",
    "qwen2_5",
    "qwen3",
    "qwen3_5_nothink",
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with gguf_peers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def model_with(tiny_model, tmp_path):
    def folder(name):
        made = copy_model(tiny_model(max_position_embeddings=4096, num_attention_heads=2), tmp_path / "model")
        tokenizer = tiny_models.byte_tokenizer()
        tokenizer.bos_token, tokenizer.chat_template = (
            "<|im_start|>",
            (TRL_TEMPLATES / f"{name}.jinja").read_text(),
        )
        tokenizer.save_pretrained(made)
        return made

    return folder


def create(shoal, ollama, model, folder):
    said = shoal("export", model, "--format", "ollama", "--out", folder).stderr
    ollama.create("test", folder)
    return said


@pytest.mark.parametrize("name", REWRITTEN)
def test_prompts_with_tools_are_the_templates_own(shoal, ollama, model_with, tmp_path, name):
    model = model_with(name)
    assert "tools" not in create(shoal, ollama, model, tmp_path / "out").replace(str(tmp_path), "")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for messages in CHATS:
        expected = tokenizer.apply_chat_template(messages, TOOLS, add_generation_prompt=True, tokenize=False)
        assert ollama.prompt("test", messages, tools=TOOLS) == expected


@pytest.mark.parametrize(
    "name", ["deepseekv3_v2", "gemma4", "gptoss", "olmo3_instruct", "mistral_medium_3_5", "glm4_7", "lfm2_2_5", "llama3_2", "qwen2_5", "qwen3_5_nothink", "qwen3_coder"]
)
def test_a_trained_call_comes_back_as_a_call(shoal, ollama, model_with, tmp_path, name):
    rows = [{"messages": [QUESTION, CALL, RESULT, ANSWER], "tools": TOOLS[:1]}]
    flags = [
        "--data",
        write_jsonl(tmp_path / "rows.jsonl", rows),
        "--steps",
        120,
        "--lr",
        0.01,
        "--threads",
        1,
    ]
    shoal("train", model_with(name), "--out", tmp_path / "run", *flags)
    assert step_metrics(tmp_path / "run")[-1] < 0.05
    create(shoal, ollama, tmp_path / "run", tmp_path / "out")
    reply = ollama.chat("test", [QUESTION], {"num_predict": 200}, tools=TOOLS[:1], keep_alive=0)["message"]
    assert [{key: call["function"][key] for key in TIDE} for call in reply.get("tool_calls", [])][:1] == [
        TIDE
    ], json.dumps(reply)


def test_a_format_that_ollama_cannot_read_is_named_and_chat_still_works(shoal, ollama, model_with, tmp_path):
    assert "cannot follow this template's tools" in create(
        shoal, ollama, model_with("muse_glimmer"), tmp_path / "out"
    )
    assert "When?" in ollama.prompt("test", [QUESTION])
