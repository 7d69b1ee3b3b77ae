"""Writes first inputs for a fuzz target: `seeds.py TARGET FOLDER`. Public test data adds more if present."""

import gzip
import json
import struct
import sys
from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
LONGEST = 8192


def shared(*patterns):
    return [file.read_bytes()[:LONGEST] for pattern in patterns for file in sorted(SHARED_DATA.glob(pattern))]


def safetensors():
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
        "b": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
        "c": {"dtype": "F16", "shape": [0, 3], "data_offsets": [10, 10]},
        "mask": {"dtype": "BOOL", "shape": [2], "data_offsets": [10, 12]},
    }
    text, data = json.dumps(header).encode(), bytes(range(1, 13))
    return [struct.pack("<Q", len(text)) + text + data, text + b"\0" + data]


def tokenizer():
    split = {"type": "Split", "pattern": {"Regex": r"\p{L}+|\s+"}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    vocabulary = ["<s>", "a", "b", "ab", "Ġ", "▁", "<0xC3>", "<0xA9>", "<unk>"]
    model = {
        "type": "BPE",
        "vocab": {token: index for index, token in enumerate(vocabulary)},
        "merges": ["a b"],
    }
    added = [
        {"id": 0, "content": "<s>", "special": True, "lstrip": False, "rstrip": True, "normalized": False}
    ]
    files = [
        {
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
            "decoder": byte_level,
            "model": model,
        },
        {
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]},
            "pre_tokenizer": metaspace,
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
            "model": {**model, "byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
        },
    ]
    seeds = [(json.dumps({**file, "added_tokens": added}) + "\0<s> ab é\n").encode() for file in files]
    return seeds + shared("tokenizer_vectors/*.inp")


def jinja():
    template = (
        b"{% for m in messages %}{{ m.role | upper ~ m['content'][1:].strip() }}{{ m | tojson }}{% endfor %}"
    )
    return [template, *shared("templates/*.jinja")]


def csv():
    tables = ['prompt,completion\r\n"a, ""b""","c\nd"\r\n', "Title\n\nText;n\né;1\n", "text\tn\na\t1"]
    return [table.encode() for table in tables] + shared("parquet/*.csv")


def records():
    rows = '{"text": "é"}\n\n{"messages": [{"role": "user", "content": "a"}]}\n'
    seeds = [
        rows.encode(),
        rows.encode("utf-16"),
        gzip.compress(rows.encode(), mtime=0),
        b'[{"text": "a"}, {}]',
    ]
    return seeds + csv() + shared("chat/*", "wikisql/test.jsonl")


if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    makers = {maker.__name__: maker for maker in (safetensors, tokenizer, jinja, csv, records)}
    for index, seed in enumerate(makers.get(target, list)()):
        (folder / f"seed-{index}").write_bytes(seed)
