"""Rows and reward programs for the tests of DPO, GRPO and distillation."""

import sys

from command import read_jsonl

WORDS = ["tide", "salt and kelp", "a reef", "brine", "open water", "the shallows"]
PAIRS = [
    {
        "prompt": [{"role": "user", "content": f"Name {word}" + "?" * n}],
        "chosen": [{"role": "assistant", "content": word}],
        "rejected": [{"role": "assistant", "content": WORDS[n - 1].upper() + "!" * n}],
    }
    for n, word in enumerate(WORDS)
]
ANSWERED = [{"messages": pair["prompt"] + pair["chosen"]} for pair in PAIRS]
PROMPTS = [{"prompt": pair["prompt"], "shift": n} for n, pair in enumerate(PAIRS)]


def worth(ids, shift):
    """All the answers to the first prompt tie."""
    return (sum(ids) + shift) % 5 / 2 if shift else 1.0


def reward_program(
    folder, body="print((sum(line['completion_ids']) + line['shift']) % 5 / 2 if line['shift'] else 1)"
):
    """The --reward of a program that runs `body` for each `line`, number `count`, and logs them."""
    script = folder / "judge.py"
    script.write_text(
        "import json, os, sys, time\n"
        "sys.stdout.reconfigure(line_buffering=True)\n"
        f"log = open({str(folder / 'rollouts.jsonl')!r}, 'w', buffering=1)\n"
        "for count, text in enumerate(sys.stdin):\n"
        "    log.write(text)\n"
        "    line = json.loads(text)\n"
        f"    {body}\n"
    )
    return f'command:{sys.executable} -S "{script}"'


def rollouts(folder):
    return read_jsonl(folder / "rollouts.jsonl")
