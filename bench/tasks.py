"""Small tasks with short rows, mostly cut from the public test data, for judging what training learns."""

import itertools
import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.common import SHARED_DATA, Record, read_jsonl

AGGREGATES = {"COUNT": "count", "MAX": "highest", "MIN": "lowest", "SUM": "sum", "AVG": "average"}


@dataclass(frozen=True)
class Task:
    rows: Callable[[], list[Record]]
    training: int
    held_out: int
    metric: str = ""  # without one, the loss is the measure
    has_calls: bool = False

    def write(self, folder: Path) -> Path:
        """A folder that --data takes, of rows in a seeded order."""
        rows = self.rows()
        random.Random(0).shuffle(rows)
        if len(rows) < self.training + self.held_out:
            raise ValueError(f"there are only {len(rows)} rows")
        folder.mkdir(parents=True, exist_ok=True)
        for name, part in (
            ("train", rows[self.held_out :][: self.training]),
            ("valid", rows[: self.held_out]),
        ):
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
        return folder


def wikisql() -> list[tuple[str, str, str]]:
    """Each row's columns, question and query, with the table called t."""
    rows = []
    for split in ("train", "valid", "test"):
        for row in read_jsonl(SHARED_DATA / "wikisql" / f"{split}.jsonl"):
            table, columns, question, query = (
                line.partition(": ")[2].strip() for line in row["text"].split("\n")[:4]
            )
            rows.append((columns, question, query.replace(table, "t")))
    return rows


def aggregates() -> list[Record]:
    """Which aggregate a question asks for. The labels follow from WikiSQL's queries."""
    return [
        {"prompt": question, "completion": AGGREGATES.get(query.split()[1].partition("(")[0], "lookup")}
        for _, question, query in wikisql()
    ]


def fields() -> list[Record]:
    """What a question asks for and the value that it names, as JSON, where it spells both."""
    rows = []
    for _, question, query in wikisql():
        found = re.fullmatch(
            r"select (?:(?:count|max|min|sum|avg) )?(.+) from t where [^=]+ = '?([^=]+?)'?", query.lower()
        )
        if found and all(part in question.lower() for part in found.groups()) and len(question) < 70:
            answer = json.dumps({"wanted": found[1], "given": found[2]}, ensure_ascii=False)
            rows.append({"prompt": question.lower(), "completion": answer})
    return rows


def queries() -> list[Record]:
    """Those that are short."""
    return [
        {"prompt": f"{columns}\n{question}", "completion": query}
        for columns, question, query in wikisql()
        if len(columns + question + query) < 175
    ]


def drone_calls() -> list[Record]:
    """Without the system message and the list of tools, which the model must learn."""
    return [
        {"messages": row["messages"][1:]} for row in read_jsonl(SHARED_DATA / "chat" / "drone_training.jsonl")
    ]


def speeches() -> list[Record]:
    text = (SHARED_DATA / "text" / "tinyshakespeare.txt").read_text()
    return [{"text": speech} for speech in text.split("\n\n") if 80 < len(speech) < 200]


def first_sums() -> list[Record]:
    """From a sentence of a GSM8K solution, the calculation that its writer marked in it."""
    rows = []
    for row in read_jsonl(SHARED_DATA / "eval" / "gsm8k_test.jsonl"):
        line = row["answer"].partition("\n")[0]
        if len(marked := re.findall(r"<<(.*?)>>", line)) == 1 and len(line) < 80:
            rows.append({"prompt": re.sub(r"<<.*?>>", "", line), "completion": marked[0]})
    return rows


def routes() -> list[Record]:
    """The name of the function that a conversation's first request led to."""
    chats = json.loads((SHARED_DATA / "chat" / "glaive_toolcall_en_demo.json").read_text())
    rows = {}
    for chat in chats:
        request = chat["conversations"][0]["value"]
        calls = [
            json.loads(turn["value"]) for turn in chat["conversations"][:4] if turn["from"] == "function_call"
        ]
        if calls and len(request) < 160:
            rows[request] = {"prompt": request, "completion": calls[0]["name"]}
    return list(rows.values())


def query_pairs() -> list[Record]:
    """A question's query is chosen over that of the question before it, about the same table."""
    return [
        {"prompt": row["prompt"], "chosen": row["completion"], "rejected": before["completion"]}
        for before, row in itertools.pairwise(queries())
        if row["prompt"].split("\n")[0] == before["prompt"].split("\n")[0]
        and row["completion"] != before["completion"]
    ]


def additions() -> list[Record]:
    return [{"prompt": f"What is {a} + {b}?", "answer": a + b} for a in range(2, 40) for b in range(2, 20)]


def word_problems() -> list[Record]:
    """GSM8K's shortest, without the calculator's marks."""
    rows = read_jsonl(SHARED_DATA / "eval" / "gsm8k_test.jsonl")
    rows = [{"prompt": row["question"], "completion": re.sub(r"<<.*?>>", "", row["answer"])} for row in rows]
    return [row for row in rows if len(row["prompt"] + row["completion"]) < 290]


PAIRS = Task(query_pairs, 160, 60)
ADDITIONS = Task(additions, 160, 100)
PROBLEMS = Task(word_problems, 96, 40)
TASKS = {
    "classify": Task(aggregates, 1000, 200, "exact-match"),
    "extract": Task(fields, 50, 100, "exact-match"),
    "sql": Task(queries, 120, 80, "exact-match"),
    "calls": Task(drone_calls, 70, 33, "tool-use", has_calls=True),
    "text": Task(speeches, 200, 100),
    "sums": Task(first_sums, 100, 100, "exact-match"),
    "routes": Task(routes, 55, 40, "exact-match"),
}
