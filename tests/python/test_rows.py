"""Rows as other tools' users have them: each is read whole, or refused with its cause and the way out."""

import importlib.util
import itertools
import json
import shlex
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "row_cases"
END = "<|im_end|>"
CALL = '<tool_call>\n{"name": "tide_at", "arguments": {"port": "Brest"}}\n</tool_call>'
THOUGHT = "Ten twelves and two more."
QWEN3, SMOLLM3 = "Qwen-Qwen3-0.6B", "HuggingFaceTB-SmolLM3-3B"
R1 = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"


def trl_template(name):
    return Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


class Shown:
    """What `shoal data` makes of a file: each row's text, and its runs of targets."""

    def __init__(self, done, tokenizer):
        self.json, self.log = json.loads(done.stdout), done.stderr
        self.ids = [row["input_ids"] for row in self.json["rows"]]
        self.texts = [tokenizer.decode(ids) for ids in self.ids]
        self.targets = [
            [
                tokenizer.decode(list(run))
                for is_target, run in itertools.groupby(row["labels"], lambda label: label != -100)
                if is_target
            ]
            for row in self.json["rows"]
        ]


class Data:
    """`shoal data` under one tokenizer. `rows` is a case's name, a path, or a list of rows."""

    def __init__(self, shoal, tokenizer, folder, templates):
        self.shoal, self.tokenizer, self.folder, self.templates = shoal, tokenizer, folder, templates
        tokenizer.save_pretrained(folder)

    def run(self, rows, flags, template, status):
        path = self.folder / "rows.jsonl" if isinstance(rows, list) else CASES / rows
        if isinstance(rows, list):
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        if template:
            named = template if isinstance(template, Path) else self.templates / f"{template}.jinja"
            flags = [*flags, "--chat-template", named]
        return self.shoal("data", self.folder, "--data", path, "--show", 20, "--json", *flags, status=status)

    def __call__(self, rows, *flags, template=None):
        return Shown(self.run(rows, flags, template, 0), self.tokenizer)

    def refusal(self, rows, *flags, template=None):
        return self.run(rows, flags, template, 2).stderr


def small_tokenizer(shared_data, **settings):
    """Single bytes, with Qwen2.5's template and the markers of the others that are used here."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    filler = [f"<filler{i}>" for i in range(300)]  # so that the cases' ids are in the vocabulary
    core = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet + filler)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|im_start|>", END, "<|turn>", "<turn|>", "<|tool_response>", "<cite>"])
    core.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>", "<｜User｜>", "<｜Assistant｜>"])
    template = (shared_data / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja").read_text()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, chat_template=template, **settings)


@pytest.fixture(scope="module")
def data(shoal, shared_data, tmp_path_factory):
    tokenizer = small_tokenizer(shared_data, bos_token="<s>")
    return Data(shoal, tokenizer, tmp_path_factory.mktemp("model"), shared_data / "templates")


def suggested_flags(message):
    return [
        shlex.split(line.split("   ")[0]) for line in message.splitlines() if line.strip().startswith("--")
    ]


def test_other_names_for_roles(data):
    shown = data("roles.jsonl")
    assert "user\nWhat is 12 x 12?" in shown.texts[0]
    assert shown.texts[1].startswith("<|im_start|>system\nAnswer in French.")
    assert shown.targets[2] == ["Hello" + END, "Bye" + END]
    assert "<tool_response>\n4.2" in shown.texts[3]
    narrated = [{"messages": [turn("narrator", "Night."), turn("user", "Hi"), turn("assistant", "Boo")]}]
    assert "rows.jsonl:1: the chat template does not write the text of message 1 (narrator)" in data.refusal(
        narrated
    )
    assert "narrator\nNight." in data(narrated, "--chat-template", "chatml").texts[0]


@pytest.mark.parametrize("case", ["call-roles.jsonl", "function-call.jsonl"])
def test_older_forms_of_calls(data, case):
    shown = data(case)
    assert shown.targets == [[CALL + END, "4.2 m" + END]]
    assert "<tool_response>\n4.2" in shown.texts[0]
    assert "Tide height" in shown.texts[0]


def test_anthropics_parts_are_calls_and_results(data):
    use = {"type": "tool_use", "id": "a", "name": "tide_at", "input": {"port": "Brest"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "height=4.2"}]}
    messages = [
        turn("user", "Tide?"),
        turn("assistant", [use]),
        turn("user", [result]),
        turn("assistant", "4.2 m"),
    ]
    assert data([{"messages": messages}]).ids == data("tool-loop.jsonl").ids


def test_sharegpt_turns_keep_reasoning_and_calls(data):
    shown = data("sharegpt-fields.jsonl", template=QWEN3)
    assert shown.targets[0] == [f"<think>\n{THOUGHT}\n</think>\n\n144{END}"]
    assert shown.targets[1][0] == f"Checking.\n{CALL}{END}"


def test_text_under_other_keys(data):
    assert data("typed-parts.jsonl", template=QWEN3).targets == [
        [f"<think>\n{THOUGHT}\n</think>\n\n144{END}"]
    ]
    refused = [turn("user", "How?"), turn("assistant", None, refusal="I cannot.")]
    assert data([{"messages": refused}]).targets == [["I cannot." + END]]
    assert "`reply`" in data.refusal(
        [{"messages": [turn("user", "Hi"), {"role": "assistant", "reply": "Yes"}]}]
    )
    assert "`body`" in data.refusal(
        [{"messages": [{"role": "user", "body": "Hi"}, turn("assistant", "Yes")]}]
    )


def test_answers_flagged_bad_are_context(data):
    shown = data("flags.jsonl")
    assert shown.targets[:6] == [["twelve" + END]] * 6
    assert [text.strip() for text in shown.targets[6]] == ["144." + END]
    assert "124? No." in shown.texts[6]
    for flag, cause in [({"weight": 0.5}, "weight must be 0 or 1"), ({"no_loss": True}, "`no_loss`")]:
        assert cause in data.refusal([{"messages": [turn("user", "Hi"), turn("assistant", "Yes", **flag)]}])


def test_masks_choose_the_targets(data):
    rows = data("masks.jsonl").json["rows"]
    assert [row["labels"] for row in rows] == [[-100] * 4 + [504, 505]] * 2 + [[-100, 501, 502]]
    assert rows[2]["input_ids"] == [500, 501, 502]


def test_a_rows_arguments_reach_the_template(data):
    text = data("row-kwargs.jsonl", template=SMOLLM3).texts[0]
    assert "Answer in digits." in text
    assert "/no_think" in text


def test_template_arguments_are_read_as_meant_or_refused(data):
    rows = [{"prompt": "Hi", "completion": "Yes"}]
    assert "/no_think" in data(rows, "--template-arg", "enable_thinking=False", template=SMOLLM3).texts[0]
    assert "did you mean 'enable_thinking'" in data.refusal(
        rows, "--template-arg", "enable_thinkng=false", template=SMOLLM3
    )


def test_preference_rows_are_never_taken_for_good(data):
    pair, labelled = map(json.loads, (CASES / "preference.jsonl").read_text().splitlines())
    assert data([pair]).targets == [["GOOD" + END], ["BAD" + END]]
    refusal = data.refusal("preference.jsonl", "--objective", "sft", "--skip-bad-rows")
    assert "preference.jsonl:1: this row is a preference pair" in refusal
    assert data([pair], *suggested_flags(refusal)[1]).targets == [["GOOD" + END]]
    shown = data([labelled, {**labelled, "completion": "Madrid", "label": True}])
    assert (shown.targets, shown.json["labelled_bad"]) == ([["Madrid" + END]], 1)
    numbered = [{**labelled, "label": 0}, {**labelled, "completion": "Madrid", "label": 1}]
    assert [data(numbered, *flags).json["examples"] for flags in suggested_flags(data.refusal(numbered))] == [
        2,
        1,
    ]


def test_context_choices_and_system_prompt_are_in_the_prompt(data):
    assert (
        "user\nAda keeps the light on Gull Rock.\n\nWho keeps the light?" + END
        in data("context.jsonl").texts[0]
    )
    texts = data(
        [
            {"instruction": "Sum up.", "context": "It rained.", "response": "Rain", "category": "summary"},
            {"question": "Which?", "choices": ["red", "blue"], "answer": "B", "system_prompt": "Be brief."},
            {"question": "Which?", "choices": ["red", "blue"], "answer": 1},
            {"question": "Which?", "choices": {"text": ["red", "blue"], "label": ["X", "Y"]}, "answer": "Y"},
            {"prompt": "It rained. Sum up.", "context": "It rained.", "completion": "Rain"},
        ]
    ).texts
    assert "It rained.\n\nSum up." in texts[0]
    assert texts[1].startswith(
        f"<|im_start|>system\nBe brief.{END}\n<|im_start|>user\nWhich?\n\nA. red\nB. blue{END}"
    )
    assert "0. red\n1. blue" in texts[2]
    assert "X. red\nY. blue" in texts[3]
    assert texts[4].count("It rained.") == 1


def test_two_readings_are_refused_with_a_working_flag_for_each(data):
    readings = [
        data("labelled.csv", *flags).targets[0] for flags in suggested_flags(data.refusal("labelled.csv"))
    ]
    assert readings == [["positive" + END], ["he harbour tour was a delight" + END]]
    joined, alone, text = (
        data("two-kinds.jsonl", *flags).texts[0] for flags in suggested_flags(data.refusal("two-kinds.jsonl"))
    )
    assert "user\nAnn beat Bob.\n\nWho won?" in joined
    assert "user\nWho won?" in alone
    assert text == "Ann beat Bob." + END
    assert "two prompts" in data.refusal(
        [{"instruction": "Answer briefly.", "question": "Who?", "output": "Ann"}]
    )


def test_metadata_and_repeated_text_need_no_flags(data):
    chat = [turn("user", "Name a bird."), turn("assistant", "A wren.")]
    flat = "### Instruction:\nName a bird.\n\n### Response:\nA wren."
    for row, kind, unused in [
        ({"instruction": "Name a bird.", "input": "", "output": "A wren.", "text": flat}, "alpaca", ["text"]),
        ({"prompt": "Name a bird.", "prompt_id": "f0", "messages": chat}, "chat", ["prompt", "prompt_id"]),
        (
            {"messages": chat, "chosen": chat, "rejected": [chat[0], turn("assistant", "No")]},
            "chat",
            ["chosen", "rejected"],
        ),
        ({"question": "Name a bird.", "response": "A wren.", "id": 7}, "question", ["id"]),
    ]:
        shown = data([row], *(["--objective", "sft"] if "chosen" in row else []))
        assert shown.targets == [["A wren." + END]]
        assert (shown.json["kind"], shown.json["unused_columns"]) == (kind, unused)
        assert f"reading {kind} rows" in shown.log
        assert "unused columns: " + ", ".join(unused) in shown.log
    assert "unused message key: mood" in data([{"messages": [turn("user", "Hi", mood="calm"), chat[1]]}]).log


def test_templates_build_examples_from_any_columns(data):
    row = {"Review": "Fine {x}", "stars": {"value": [4]}, "id": 1}
    flags = [
        "--prompt-template",
        r"Rate:\n{Review}",
        "--completion-template",
        '{"a": {"stars": {stars.value.0}}}',
    ]
    shown = data([row], *flags)
    assert "user\nRate:\nFine {x}" + END in shown.texts[0]
    assert (shown.targets, shown.json["unused_columns"]) == ([['{"a": {"stars": 4}}' + END]], ["id"])
    assert "did you mean 'Review'" in data.refusal([row], *flags[2:], "--prompt-template", "{Reviw}")
    assert "names no column" in data.refusal([row], "--prompt-template", "{{Review}}")


def test_blank_answers_are_bad_rows(data):
    assert "blank-answers.csv:3: the answer is blank" in data.refusal("blank-answers.csv")
    shown = data("blank-answers.csv", "--skip-bad-rows")
    assert (shown.targets, shown.json["bad_rows"]) == ([["x" + END]], 3)


def test_numbers_are_as_typed(data):
    typed = ["4", "2.50", "true", "12345678901234567890123", "1e3", "0.1"]
    assert data("numbers.jsonl").targets == [[text + END] for text in typed]


def test_nothing_is_templated_or_ended_twice(data, shoal, shared_data, tmp_path):
    from transformers import AutoTokenizer

    shown = data("pre-templated.jsonl")
    assert shown.texts == [f"<|im_start|>user\nHi{END}\n<|im_start|>assistant\nHello.{END}"]
    assert shown.ids[0] == data.tokenizer.encode(shown.texts[0])
    assert (
        shown.targets == data([{"prompt": "Hi", "completion": "Hello." + END}]).targets == [["Hello." + END]]
    )

    llama2 = AutoTokenizer.from_pretrained(
        shared_data / "tokenizers" / "phi-3-mini", add_bos_token=True, eos_token="</s>"
    )
    llama2.add_special_tokens({"additional_special_tokens": ["</s>"]})
    ids, plain = Data(shoal, llama2, tmp_path, None)(
        [{"text": "<s>The tide.</s>"}, {"text": "The tide."}]
    ).ids
    for row in (ids, plain):
        assert (row[0], row[-1], row.count(1), row.count(2)) == (1, 2, 1, 1)


def test_own_tokens_are_tokens_and_turn_markers_stay_text(data, shoal):
    token = data.tokenizer.convert_tokens_to_ids
    assert data("own-special.jsonl").ids[0].count(token("<cite>")) == 1
    shown = data("marker-in-text.jsonl")
    assert [ids.count(token(END)) for ids in shown.ids] == [2, 3]
    assert "inside a document are read as those tokens" in shown.log
    assert "inside a message stays text" in shown.log
    printed = shoal("data", data.folder, "--data", CASES / "marker-in-text.jsonl").stdout
    assert "token <|im_end|> ends" in printed
    assert "a \\<|im_end|> b<|im_end|>" in printed
    quoted = data([{"prompt": "<｜User｜> is a marker", "completion": "Yes"}], template=R1)
    assert quoted.ids[0].count(token("<｜User｜>")) == 1


def test_what_a_template_drops_is_refused_with_a_flag_that_works(data):
    smollm2 = trl_template("smollm2")
    assert "--chat-template chatml-tools" in data.refusal("function-call.jsonl", template=smollm2)
    targets = data("function-call.jsonl", "--chat-template", "chatml-tools").targets
    assert targets == [[CALL.replace("\n", "") + END, "4.2 m" + END]]

    assert "add --chat-template chatml;" in data.refusal("reasoning-dropped.jsonl")
    thinking = data("reasoning-dropped.jsonl", "--chat-template", "chatml")
    assert thinking.targets == [[f"<think>\n{THOUGHT}\n</think>\n\n144{END}"]]
    plain = data("reasoning-dropped.jsonl", "--template-arg", "enable_thinking=false")
    assert plain.targets == [["144" + END]]
    assert "reasoning is left out" in plain.log

    assert "add --template-arg enable_thinking=true" in data.refusal("reasoning-closed.jsonl", template=R1)
    assert (
        THOUGHT
        in data("reasoning-closed.jsonl", "--template-arg", "enable_thinking=true", template=R1).targets[0][0]
    )


def test_a_template_that_asks_for_calls_gets_them_as_text(data, tmp_path):
    asking = tmp_path / "asking.jinja"
    asking.write_text(
        "{{ tools | tojson }} Call them in <tool_call> tags."
        "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
        "{{ '<|im_start|>assistant:' if add_generation_prompt }}"
    )
    assert data("function-call.jsonl", template=asking).targets == [[CALL + END, "4.2 m" + END]]


def test_a_result_inside_the_callers_turn_is_context(data, tmp_path):
    shown = data("tool-loop.jsonl", template=trl_template("gemma4"))
    assert shown.targets == [
        ['<|tool_call>call:tide_at{port:<|"|>Brest<|"|>}<tool_call|><|tool_response>', "4.2 m<turn|>"]
    ]
    assert "height=4.2" in shown.texts[0]
    mute = tmp_path / "mute.jinja"
    mute.write_text("{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.text }}<|im_end|>{% endfor %}")
    assert "does not write the text of message 1" in data.refusal("context.jsonl", template=mute)


def test_parts_are_joined_by_a_line_break_and_images_refused(data):
    parts = [{"type": "text", "text": "Add 12"}, {"type": "text", "text": "34"}]
    assert "Add 12\n34" in data([{"messages": [turn("user", parts), turn("assistant", "46")]}]).texts[0]
    row = json.loads((CASES / "tool-loop.jsonl").read_text())
    row["messages"][2]["content"] = [
        parts[0],
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    assert "message 3: content has a part of type 'image_url'" in data.refusal([row])


def test_a_template_that_unpacks_keywords(data):
    shown = data("function-call.jsonl", template=trl_template("deepseekv4_1_flash"))
    assert "Tide height" in shown.texts[0]
    assert "Brest" in shown.targets[0][0]


def test_another_models_template(data, shared_data, tmp_path):
    other = small_tokenizer(shared_data)
    other.chat_template = (data.templates / f"{QWEN3}.jinja").read_text()
    other.save_pretrained(tmp_path)
    assert (
        data("reasoning-dropped.jsonl", "--chat-template", tmp_path).ids
        == data("reasoning-dropped.jsonl", template=QWEN3).ids
    )


def test_passages_and_choices_under_other_names_are_in_the_prompt(data):
    asked = {"question": "Which?", "answer": "B"}
    shown = data(
        [
            {**asked, "documents": ["It rained.", "It froze."]},
            {**asked, "schema": "CREATE TABLE t"},
            {**asked, "A": "red", "B": "blue", "C": 3},
            {**asked, "option_a": "red", "option_b": "blue"},
            {"question": "2 + 3?", "answer": "5", "a": 2, "b": 3},
        ]
    )
    assert [text.split("user\n")[1].split(END)[0] for text in shown.texts] == [
        "It rained.\n\nIt froze.\n\nWhich?",
        "CREATE TABLE t\n\nWhich?",
        "Which?\n\nA. red\nB. blue\nC. 3",
        "Which?\n\nA. red\nB. blue",
        "2 + 3?",
    ]
    from_one = [{**asked, "choices": ["red", "blue"], "answer": answer} for answer in (1, 2)]
    assert "numbered from 0" in data.refusal(from_one, "--skip-bad-rows")


def test_a_column_that_only_overlaps_another_is_not_dropped(data):
    passage, opening = "Ada has kept the light on Gull Rock since May.", "Answer with care. " * 4
    asked = {"question": "Who keeps it?", "answer": "Ada"}
    fuller = {**asked, "prompt": f"Context: {passage}\nQuestion: Who keeps it?\nAnswer:"}
    assert passage in data([fuller], *suggested_flags(data.refusal([fuller]))[2]).texts[0]
    assert data([{**fuller, "context": passage}]).texts[0].count(passage) == 1
    alike = {"instruction": opening + "Be brief.", "question": opening + "Who?", "answer": "Ada"}
    assert "two prompts" in data.refusal([alike])
    chat = [turn("system", opening), turn("user", "Hi"), turn("assistant", "Yes")]
    assert "another system message" in data.refusal([{"messages": chat, "system": opening + "Be brief."}])


def test_a_worked_solution_and_a_label_of_minus_one_are_second_readings(data):
    worked = [{"question": "12 x 12?", "solution": THOUGHT, "answer": "144"}]
    assert [data(worked, *flags).targets for flags in suggested_flags(data.refusal(worked))] == [
        [["144" + END]],
        [[THOUGHT + END]],
    ]
    rated = [{"prompt": "Hi", "completion": text, "label": label} for text, label in [("No", -1), ("Yes", 1)]]
    assert data(rated, *suggested_flags(data.refusal(rated))[1]).targets == [["Yes" + END]]


def test_lists_that_pandas_wrote_are_not_trained_as_text(data):
    for row in [
        {"prompt": str([turn("user", "Hi")]), "completion": "Yes"},
        {"prompt": "Hi", "completion": str([{"content": "Yes", "role": "assistant"}])},
        {"question": "Which?", "choices": str(["red", "blue"]), "answer": "B"},
    ]:
        assert "Python's notation" in data.refusal([row])


def test_tools_and_calls_as_public_data_sets_have_them(data):
    schema = {"type": "object", "properties": {"port": {"type": "string"}}}
    tool = {"name": "tide_at", "description": "Tide height", "parameters": schema}
    calls = [{"name": "tide_at", "arguments": {"port": "Brest"}}]
    xlam = {"query": "Tide?", "answers": json.dumps(calls), "tools": json.dumps([tool])}
    shown = data([xlam], "--columns", "prompt=query,completion=answers")
    assert shown.targets == [[CALL + END]]
    assert "prompt from query, answer from answers" in shown.log

    chat = [turn("user", "Tide?"), turn("assistant", CALL)]
    hermes = {"messages": [turn("system", f"<tools>{[tool]}</tools>"), *chat], "tools": [tool]}
    assert data([hermes]).texts[0].count("Tide height") == 1

    openai = {"system": "Be brief.", "messages": chat, "tools": [tool]}
    anthropic = {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": chat,
        "tools": [{"name": "tide_at", "description": "Tide height", "input_schema": schema}],
    }
    first, second = data([openai, anthropic]).texts
    assert first == second


def test_a_row_of_no_known_kind_is_told_the_flag_that_it_needs(data):
    chat = [turn("user", "Hi"), turn("assistant", "Yes")]
    assert "--columns messages=conversation" in data.refusal([{"conversation": chat}] * 2)
    assert "Only the prompt is missing" in data.refusal([{"query": "Hi", "response": "Yes"}])
    assert "Only the answer is missing" in data.refusal([{"question": "Hi", "reply": "Yes"}])
    for output, part, targets in [
        ({"name": "Ada"}, "name", ['{"name":"Ada"}', "Ada"]),
        (["Ada", "Bob"], "0", ['["Ada","Bob"]', "Ada"]),
    ]:
        rows = [{"instruction": "Who?", "output": output}]
        for template, target in zip(["{output}", f"{{output.{part}}}"], targets, strict=True):
            assert f"--completion-template '{template}'" in data.refusal(rows)
            assert data(rows, "--completion-template", template).targets == [[target + END]]
