"""Tools under the makers' templates, in the real Ollama."""

import gguf_peers
import pytest
import tiny_models
import torch
import transformers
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


XML = "<tool_call>\n<function=tide>\n<parameter=port>\nBrest\n</parameter>\n</function>\n</tool_call>"
REPLIES = {
    "deepseekv3_v2": "<\uff5ctool▁calls▁begin\uff5c><\uff5ctool▁call▁begin\uff5c>function"
    '<\uff5ctool▁sep\uff5c>tide\n```json\n{"port": "Brest"}\n```',
    "gemma4": '<|tool_call>call:tide{port:<|"|>Brest<|"|>}<tool_call|>',
    "glm4_7": "<tool_call>tide<arg_key>port</arg_key><arg_value>Brest</arg_value></tool_call>",
    "gptoss": ' to=functions.tide<|channel|>commentary json<|message|>{"port": "Brest"}',
    "lfm2_2_5": "<|tool_call_start|>[tide(port='Brest')]<|tool_call_end|>",
    "llama3_2": '{"name": "tide", "parameters": {"port": "Brest"}}',
    "mistral_medium_3_5": '[TOOL_CALLS]tide[ARGS]{"port": "Brest"}',
    "olmo3_instruct": '<function_calls>tide(port="Brest")</function_calls>',
    "qwen2_5": '<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}\n</tool_call>',
    "qwen3_5_nothink": XML,
    "qwen3_coder": XML,
}


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with gguf_peers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def model_with(tiny_model, tmp_path):
    def folder(name, token="<unused>"):
        sizes = {"max_position_embeddings": 4096, "vocab_size": tiny_models.VOCABULARY + 1}
        made = copy_model(tiny_model(**sizes), tmp_path / "model")
        tokenizer = tiny_models.byte_tokenizer()
        tokenizer.add_tokens([token])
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


def saying(token):
    """Weights under which any prompt is answered with that token alone."""

    def change(tensors):
        tensors = {name: torch.full_like(tensor, "norm" in name) for name, tensor in tensors.items()}
        table, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
        table[:, 0] = head[token, 0] = head[tiny_models.EOS, 1] = 1
        table[token] = head[tiny_models.EOS]
        return tensors

    return change


@pytest.mark.parametrize("name", REPLIES)
def test_a_call_comes_back_as_a_call(shoal, ollama, model_with, tmp_path, name):
    model = copy_model(
        model_with(name, REPLIES[name]), tmp_path / "saying", weights=saying(tiny_models.VOCABULARY)
    )
    create(shoal, ollama, model, tmp_path / "out")
    reply = ollama.chat("test", [QUESTION], {"num_predict": 3}, tools=TOOLS[:1], keep_alive=0)["message"]
    calls = [
        (call["function"]["name"], call["function"]["arguments"]) for call in reply.get("tool_calls", [])
    ]
    assert calls == [("tide", {"port": "Brest"})], reply


def test_a_format_that_ollama_cannot_read_is_named_and_chat_still_works(shoal, ollama, model_with, tmp_path):
    assert "cannot follow this template's tools" in create(
        shoal, ollama, model_with("muse_glimmer"), tmp_path / "out"
    )
    assert "When?" in ollama.prompt("test", [QUESTION])
