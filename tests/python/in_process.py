"""What the tests of the Python package share."""

import json
import os
import random
import sys
from pathlib import Path

from command import Command

import shoal

ROOT = Path(__file__).resolve().parents[2]
QUICK_XLA = " ".join((ROOT / "tests/backends/quick_xla_flags.txt").read_text().split())
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
}
MOE = {
    "model_type": "mixtral",
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
    "eos_token_id": 0,
}


def token_rows(count, seed=0, lengths=(5, 9, 14)):
    draw = random.Random(seed)
    return [{"input_ids": draw.choices(range(1, 64), k=lengths[i % len(lengths)])} for i in range(count)]


def tiny_recipe(out, **settings):
    usual = {"config": MOE, "from_scratch": True, "data": token_rows(24), "batch_size": 4, "steps": 6}
    usual |= {"precision": "f32", "threads": 1, "balance_coef": 0, "lr": 1e-2, "schedule": "constant"}
    return shoal.Recipe(**{**usual, "out": out, **settings})


def weights_of(run):
    return (run / "model" / "model.safetensors").read_bytes()


class Python(Command):
    """This interpreter, with the built package, and with every client kept offline and in `home`."""

    def __init__(self, home):
        self.path = Path(sys.executable)
        folders = [Path(shoal.__file__).parents[1], Path(__file__).parent]
        self.env = {**OFFLINE, "PYTHONPATH": os.pathsep.join(map(str, folders))}
        self.env |= dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "HF_HOME"], home)

    def __call__(self, *args, env=None, **options):
        return super().__call__(*args, env={**self.env, **(env or {})}, **options)


def wandb_history(run):
    """The rows that the client logged, read from its own files."""
    from wandb.proto import wandb_internal_pb2

    rows = []
    for path in sorted(run.glob("wandb/offline-run-*/*.wandb")):
        for data in leveldb_records(path.read_bytes()):
            items = wandb_internal_pb2.Record.FromString(data).history.item
            if items:
                rows.append(
                    {each.key or "/".join(each.nested_key): json.loads(each.value_json) for each in items}
                )
    return rows


def leveldb_records(data, block=32768, header=7):
    """The file is a LevelDB log after a header of its own. A fragment of kind 1 or 4 ends a record."""
    at, record = header, b""
    while at + header <= len(data):
        if block - at % block < header:
            at += block - at % block
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record += data[at + header : at + header + length]
        at += header + length
        if kind in (1, 4):
            yield record
            record = b""
