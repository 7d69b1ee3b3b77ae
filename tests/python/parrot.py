"""A tiny run that has learnt a few answers by heart, under a template and an end-of-turn token of its own."""

import tiny_models
from command import step_metrics, write_jsonl

# `style` says how calls are written; in the training data each message has its own.
TEMPLATE = """
{{- greeting }}{% for tool in tools or [] %}+{{ tool.function.name }}{% endfor %}
{%- for message in messages if message.role != 'developer' %}
  {{- '<|im_start|>' + message.role[0] + ':' }}
  {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
  {{- message.content }}
  {%- set way = message.style or style %}
  {%- for call in message.tool_calls %}
    {%- set key = 'parameters' if way == 'llama' else 'arguments' %}
    {%- set text = {'name': call.function.name, key: call.function.arguments} | tojson %}
    {%- if way == 'hermes' %}<tool_call>{{ text }}</tool_call>
    {%- elif way == 'llama' %}{{ text }}
    {%- else %}{{ '[TOOL_CALLS][' if loop.first }}{{ text }}{{ ']' if loop.last else ', ' }}
    {%- endif %}
  {%- endfor %}
  {{- '<|done|>' }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>a:{{ '<think></think>' if enable_thinking is false }}{% endif %}"""

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>&lt;</b>"
SAYINGS = {"emoji": "ok😀!", "end": "okENDx", "ent": "okENT", "markup": MARKUP}
PORT = {"type": "object", "properties": {"port": {"type": "string", "maxLength": 8}}, "required": ["port"]}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "parameters": PORT}},
    {"type": "function", "function": {"name": "ping"}},
]
TIDE, PING = {"name": "tide", "arguments": {"port": "Brest"}}, {"name": "ping", "arguments": {}}
CALLS = {"hermes": [TIDE, PING], "llama": [TIDE], "mistral": [PING, TIDE]}


def rows():
    def turn(question, **answer):
        return [{"role": "user", "content": question}, {"role": "assistant", **answer}]

    for question, answer in SAYINGS.items():
        yield {"messages": turn(question, content=answer)}
    yield {"messages": turn("think", reasoning_content="hmm", content="yes")}
    for style, calls in CALLS.items():
        result = [{"role": "tool", "content": "12:00"}, {"role": "assistant", "content": "At noon."}]
        yield {"messages": turn(style, tool_calls=calls, style=style) + result, "tools": TOOLS}


def train(shoal, folder):
    # The embedding has rows that no token uses, as Qwen's has.
    base = tiny_models.save(folder / "base", "llama", vocab_size=tiny_models.VOCABULARY + 9)
    tokenizer = tiny_models.byte_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.add_tokens(["[TOOL_CALLS]", "<|done|>"], special_tokens=True)
    tokenizer.save_pretrained(base)
    (folder / "template.jinja").write_text(TEMPLATE.lstrip())
    chat = ["--chat-template", folder / "template.jinja", "--system", "S"]
    chat += ["--template-arg", "greeting=G", "--template-arg", "style=hermes"]
    data, run = write_jsonl(folder / "rows.jsonl", rows()), folder / "run"
    flags = ["--steps", 250, "--lr", 0.01, "--precision", "f32", "--threads", 1]
    shoal("train", base, "--data", data, "--out", run, *chat, *flags)
    assert step_metrics(run)[-1] < 0.01
    return run
