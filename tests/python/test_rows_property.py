"""Under every template, each piece of a random row is in its example or reported, or the row is refused."""

import importlib.util
import json
import random
import re
from pathlib import Path

import pytest

ROWS = 24
WORD = re.compile(r"r\d+w\d+z")
# What `shoal data` says when it leaves out a piece of each sort.
REPORTS = {
    "column": "unused columns: note",
    "key": "unused message key: mood",
    "earlier reasoning": "leaves out the reasoning of earlier turns",
    "earlier text beside a call": "leaves out some of the text of earlier answers",
    "trailing": "messages after the last answer are left out",
}


class Row:
    """A random row whose every piece of text is a word of its own."""

    def __init__(self, number, rng):
        self.number, self.rng, self.pieces = number, rng, {}
        kinds = [
            self.chat,
            self.chat,
            self.sharegpt,
            self.pair,
            self.alpaca,
            self.question,
            self.listed,
            self.text,
        ]
        self.columns = kinds[number % len(kinds)]()
        if self.chance(0.3):
            self.columns["note"] = self.word("column")

    def chance(self, share):
        return self.rng.random() < share

    def word(self, sort="context", is_target=False):
        word = f"r{self.number}w{len(self.pieces)}z"
        self.pieces[word] = (sort, is_target)
        return word

    def answer(self, is_last, is_target=True):
        is_target = is_target and (is_last or self.chance(0.8))
        message = {"role": self.rng.choice(["assistant", "model"]), "content": self.word("answer", is_target)}
        if self.chance(0.25):
            thought = self.word("reasoning" if is_last else "earlier reasoning", is_target)
            key = self.rng.choice(["reasoning_content", "thinking", "content"])
            message[key] = f"<think>\n{thought}\n</think>\n\n{message[key]}" if key == "content" else thought
        return message if is_target else {**message, self.rng.choice(["weight", "train", "loss"]): 0}

    def tool_round(self, tool):
        call = {
            "id": "abcdefghi",
            "function": {"name": tool, "arguments": {"x": self.word("argument", True)}},
        }
        text = self.word("earlier text beside a call", None) if self.chance(0.3) else None
        result = {
            "role": self.rng.choice(["tool", "ipython"]),
            "tool_call_id": "abcdefghi",
            "content": self.word(),
        }
        return [{"role": "assistant", "content": text, "tool_calls": [call]}, result]

    def user(self):
        parts = [{"type": "text", "text": self.word()} for _ in range(2)] if self.chance(0.2) else self.word()
        message = {"role": self.rng.choice(["user", "human"]), "content": parts}
        return {**message, "mood": self.word("key")} if self.chance(0.2) else message

    def chat(self):
        columns, messages = {}, []
        if self.chance(0.4):
            messages.append({"role": self.rng.choice(["system", "developer"]), "content": self.word()})
        if self.chance(0.5):
            schema = {"type": "object", "properties": {"x": {"type": "string", "description": "Any"}}}
            columns["tools"] = [
                {"name": self.word("tool", None), "description": "Does", "parameters": schema}
            ]
        rounds = self.rng.randint(1, 3)
        for i in range(rounds):
            messages.append(self.user())
            if "tools" in columns and self.chance(0.6):
                messages += self.tool_round(columns["tools"][0]["name"])
            messages.append(self.answer(i + 1 == rounds))
        if self.chance(0.15):
            messages.append({"role": "user", "content": self.word("trailing")})
        return {**columns, "messages": messages}

    def sharegpt(self):
        columns = self.chat()
        speakers = {"user": "human", "assistant": "gpt", "tool": "observation"}
        turns = columns.pop("messages")
        for turn in turns:
            role = turn.pop("role")
            turn.update({"from": speakers.get(role, role), "value": turn.pop("content")})
        return {**columns, "conversations": turns}

    def beside(self, *names):
        return {name: self.word() for name in names if self.chance(0.4)}

    def pair(self):
        return {
            "prompt": self.word(),
            "completion": self.word("answer", True),
            **self.beside("system", "context"),
        }

    def alpaca(self):
        history = [[self.word(), self.word("answer", True)]] if self.chance(0.4) else []
        columns = {"instruction": self.word(), "output": self.word("answer", True), "history": history}
        return {**columns, **self.beside("input", "system_prompt")}

    def question(self):
        choices = [self.word(), self.word()]
        return {
            "question": self.word(),
            "choices": choices,
            "answer": self.word("answer", True),
            **self.beside("passage"),
        }

    def listed(self):
        earlier = self.answer(False, is_target=False)
        return {"prompt": [self.user(), earlier, self.user()], "completion": [self.answer(True)]}

    def text(self):
        return {"text": "- " + self.word("text", True)}


@pytest.fixture(scope="module")
def templates(shared_data):
    trl = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
    found = sorted([*(shared_data / "templates").glob("*.jinja"), *trl.glob("*.jinja")])
    assert len(found) > 200
    return [*found, "chatml", "chatml-tools"]


def save_tokenizer(folder, source):
    """Single bytes, with the template's markers as special tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    markers = re.findall(r"<[|\uff5c][\w▁]+[|\uff5c]?>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]", source)
    core.add_special_tokens(sorted({"<s>", "</s>", *markers}))
    core.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    return core


def faults_of(row, example, tokenizer, log):
    text = tokenizer.decode(example["input_ids"], skip_special_tokens=False)
    targets = tokenizer.decode(
        [label for label in example["labels"] if label != -100], skip_special_tokens=False
    )
    for word, (sort, is_target) in row.pieces.items():
        if word not in text and REPORTS.get(sort, "\0") not in log:
            yield f"{sort} {word} is lost"
        elif word in text and is_target is not None and is_target != (word in targets):
            yield f"{sort} {word} is {'not ' if is_target else ''}a target"


def test_every_piece_is_written_or_reported_or_its_row_refused(shoal, templates, tmp_path):
    faults, with_chats = [], 0
    for seed, template in enumerate(templates):
        rng = random.Random(seed)
        rows = [Row(number, rng) for number in range(ROWS)]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row.columns) + "\n" for row in rows))
        tokenizer = save_tokenizer(tmp_path, template.read_text() if isinstance(template, Path) else "")
        flags = ["--chat-template", template, "--skip-bad-rows", "--show", ROWS, "--seq-len", 100_000]
        done = shoal("data", tmp_path, "--data", tmp_path / "rows.jsonl", "--json", *flags)
        shown = json.loads(done.stdout)
        assert len(shown["rows"]) + shown["bad_rows"] == ROWS, template
        with_chats += len(shown["rows"]) > ROWS / 3
        for example in shown["rows"]:
            word = WORD.search(tokenizer.decode(example["input_ids"]))
            row = rows[int(word[0][1:].split("w")[0])]
            faults += [
                f"{Path(template).name}: {fault}" for fault in faults_of(row, example, tokenizer, done.stderr)
            ]
    assert not faults, "\n".join(faults)
    # Refusing everything would pass too. A few templates want pictures or tools in every row.
    assert with_chats > 0.9 * len(templates)
