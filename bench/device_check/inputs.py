"""Tiny models with a byte tokenizer, and rows for them."""

import json
import random
import string
from collections.abc import Iterable
from pathlib import Path

from bench.common import Record
from bench.device_check.job import Job
from bench.tiny_configs import CHAT_TEMPLATE, EOS, SPECIAL_TOKENS, VOCABULARY, tiny_config

# Rows of whole quantised blocks, heads of the usual size for cuDNN, and enough of them to split.
WIDE = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "head_dim": 64}
LLAMA = tiny_config("llama", **WIDE)
MIXTRAL = tiny_config("mixtral", **WIDE, num_local_experts=8, router_aux_loss_coef=0.02)


def token_rows(lengths: Iterable[int]) -> list[Record]:
    draw = random.Random(0)
    return [{"input_ids": draw.choices(range(len(SPECIAL_TOKENS), VOCABULARY), k=n)} for n in lengths]


def texts(count: int, longest: int) -> list[str]:
    draw = random.Random(0)
    letters = string.ascii_lowercase + " "
    return ["".join(draw.choices(letters, k=draw.randint(4, longest))) for _ in range(count)]


# One step's worth, so that every step is the same program.
ROWS = token_rows([9, 31, 18, 40, 5, 27, 33, 22])


def write_rows(job: Job, rows: Iterable[Record], name: str = "rows") -> Path:
    file = job.folder / f"{name}.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def write_tokenizer(folder: Path, size: int = VOCABULARY) -> None:
    """A token for each byte, and words that no text has for the rest."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    tokens = [*SPECIAL_TOKENS, *alphabet, *(f"w{index}" for index in range(VOCABULARY, size))]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "added_tokens": [
            {"id": index, "content": token, "special": True, **plain}
            for index, token in enumerate(SPECIAL_TOKENS)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {token: index for index, token in enumerate(tokens)}, "merges": []},
    }
    settings = {"eos_token": SPECIAL_TOKENS[EOS], "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_config(folder: Path, config: Record, spread: float, reads_text: bool) -> Path:
    folder.mkdir()
    start = {"initializer_range": spread}
    nested = {"text_config": config["text_config"] | start} if "text_config" in config else {}
    (folder / "config.json").write_text(json.dumps(config | start | nested))
    if reads_text:  # beside some families, shoal refuses a tokenizer that is not theirs
        write_tokenizer(folder)
    return folder


def make_model(job: Job, config: Record, name: str = "model", reads_text: bool = False) -> Path:
    """Large weights and two wild steps: the usual start, with norms of 1 and no biases, hides mistakes."""
    start = write_config(job.folder / f"{name}-config", config, 0.1, reads_text)
    rows = write_rows(job, token_rows([64] * 16), f"{name}-rows")
    steps = ["--steps", 2, "--lr", 0.02, "--schedule", "constant", "--precision", "f32", "--threads", 1]
    job.shoal("train", start, "--from-scratch", "--data", rows, *steps, "--out", job.folder / name).finish()
    return job.folder / name / "model"


def rounded(job: Job, model: Path) -> Path:
    """What int4 leaves of the weights, in f32. The CPU's own int4 would round its products' inputs too."""
    adapter, out = job.folder / "nothing-learnt", job.folder / "rounded"
    # Only an adapter's base can be exported rounded.
    idle = ["--data", write_rows(job, ROWS, "idle-rows"), "--lora", 1, "--steps", 1, "--lr", 1e-30]
    job.shoal("train", model, *idle, "--quantize", "int4", "--threads", 1, "--out", adapter).finish()
    job.shoal(
        "export", adapter, "--precision", "f32", "--format", "hf", "--threads", 1, "--out", out
    ).finish()
    return out
