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


def gguf():
    def text(words):
        return struct.pack("<Q", len(words.encode())) + words.encode()

    def value(item):
        if isinstance(item, list):
            return struct.pack("<IIQ", 9, 8, len(item)) + b"".join(map(text, item))
        return struct.pack("<I", 8) + text(item) if isinstance(item, str) else struct.pack("<II", 4, item)

    def file(family):
        sizes = {"block_count": 1, "context_length": 8, "embedding_length": 4, "feed_forward_length": 32}
        sizes |= {
            "attention.head_count": 2,
            "attention.head_count_kv": 2,
            "attention.layer_norm_rms_epsilon": 1,
        }
        keys = {"general.architecture": family, **{f"{family}.{key}": size for key, size in sizes.items()}}
        words = {
            "model": "gpt2",
            "pre": "gpt-2",
            "tokens": ["a", "b", "ab"],
            "merges": ["a b"],
            "eos_token_id": 2,
        }
        keys |= {f"tokenizer.ggml.{key}": item for key, item in words.items()}
        shapes = {f"blk.0.attn_{part}": [4, 4] for part in ("q", "k", "v", "output")}
        shapes |= {name: [4] for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
        shapes |= {
            "token_embd": [4, 3],
            "blk.0.ffn_gate": [4, 32],
            "blk.0.ffn_up": [4, 32],
            "blk.0.ffn_down": [32, 4],
        }
        header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(keys))
        header += b"".join(text(key) + value(item) for key, item in keys.items())
        for index, (name, shape) in enumerate(shapes.items()):
            kind = 2 if shape[0] == 32 else 1  # Q4_0 or f16
            header += text(f"{name}.weight") + struct.pack(
                f"<I{len(shape)}QIQ", len(shape), *shape, kind, 256 * index
            )
        return header + bytes(-len(header) % 32 + 256 * len(shapes))

    families = "llama gemma4 deepseek2 qwen35moe nemotron_h_moe lfm2 gpt-oss granitehybrid phi3"
    return [file(family) for family in families.split()]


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


def schema():
    item = {"type": "string", "pattern": "^[a-c]{1,2}$", "maxLength": 3}
    schemas = [
        {"type": "array", "items": item, "uniqueItems": True, "minItems": 2},
        {"type": "object", "propertyNames": item, "patternProperties": {"a": {}}, "minProperties": 2},
        {"anyOf": [{"type": "number", "multipleOf": 0.5, "maximum": 9}, {"items": {"$ref": "#"}}]},
        {"allOf": [{"properties": {"a": {"enum": [1, "b"]}}}, {"required": ["a"], "maxProperties": 1}]},
    ]
    patterns = [r"^(?!\.)(?=.*\d)[^\s@]{2,5}\b(?<!-)$", r"(?i)(?<n>\p{L}|\u00e9|\x41)+?\u{1F600}"]
    return [text.encode() for text in [*map(json.dumps, schemas), *patterns]]


if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    makers = {maker.__name__: maker for maker in (safetensors, gguf, tokenizer, jinja, csv, records, schema)}
    for index, seed in enumerate(makers.get(target, list)()):
        (folder / f"seed-{index}").write_bytes(seed)
