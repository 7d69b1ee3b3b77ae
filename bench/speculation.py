"""Decoding one stream with speculation and without, on answers that quote their prompt and on free text.

The two take turns, and the best of each counts. The benchmark fails if their tokens differ.
"""

import argparse
import sys

from bench.common import SHARED_DATA, SHOAL, Record, measure, print_table, read_jsonl

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ANSWER_TOKENS = 128
CODE = """def report(path, minimum=3):
    totals = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            name, separator, amount = line.strip().partition(";")
            if not separator:
                raise ValueError(f"line {number} has no semicolon")
            totals[name] = totals.get(name, 0) + float(amount)
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    return [name for name, total in ranked if total >= minimum]
"""


def prompts() -> dict[str, str]:
    problems = read_jsonl(SHARED_DATA / "eval" / "gsm8k_test.jsonl")[:3]
    passage = " ".join(problem["question"] for problem in problems)
    return {
        "quotes its prompt": "Rename this function to `summarise`, and give the whole code.\n\n"
        f"```python\n{CODE}```",
        "quotes in part": f"Correct any spelling mistakes, and write the whole text again.\n\n{passage}",
        "free text": "Write a story about a lighthouse keeper.",
    }


def compare(options: argparse.Namespace, quantize: str, prompt: str) -> Record:
    job = [
        "run",
        options.model,
        prompt,
        "--quantize",
        quantize,
        "--temperature",
        0,
        "--max-tokens",
        ANSWER_TOKENS,
    ]
    flags = {"off": ["--speculate", "off"], "ngram": []}
    if options.draft:
        flags["draft"] = ["--draft", options.draft]
    speeds = dict.fromkeys(flags, 0.0)
    answers = set()
    for setting in [*speeds] * options.turns:
        answer = measure(SHOAL, *job, *flags[setting], *options.flags, "--json").json()
        answers.add(tuple(answer["token_ids"]))
        speeds[setting] = max(speeds[setting], (len(answer["token_ids"]) - 1) / answer["decode_seconds"])
    if len(answers) > 1:
        sys.exit(f"speculation changed the answer to: {prompt}")
    return {
        "Tokens": len(answers.pop()),
        "off, tokens/s": f"{speeds['off']:.1f}",
        **{setting: f"{speeds[setting] / speeds['off']:.2f}x" for setting in list(speeds)[1:]},
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench speculation", description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--quantize", nargs="+", default=["none", "int8", "int4"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--draft", help="also time this draft model")
    parser.add_argument("flags", nargs="*", help="after --, for shoal run")
    options = parser.parse_args()
    print_table(
        [
            {"Weights": quantize, "Answer": name, **compare(options, quantize, prompt)}
            for quantize in options.quantize
            for name, prompt in prompts().items()
        ]
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
