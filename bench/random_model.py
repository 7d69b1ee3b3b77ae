"""Model folders of any size with random bf16 weights, written a tensor at a time, and rows for them."""

import json
import math
import random
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.common import Record, write_token_rows

# Every tensor repeats this many values, from its own starting point. A prime, so that rows differ.
POOL = 262_139


def tensor_shapes(config: Record) -> Iterator[tuple[str, list[int]]]:
    """Of the llama and qwen3 families."""
    width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head = config.get("head_dim", width // heads)
    queries, keys = heads * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, queries],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm": [head], "self_attn.k_norm": [head]}
    yield "model.embed_tokens.weight", [config["vocab_size"], width]
    for index in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{index}.{name}.weight", shape) for name, shape in layer.items())
    yield "model.norm.weight", [width]
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", [config["vocab_size"], width]


def bf16(values: Iterable[float]) -> bytes:
    return b"".join(struct.pack("<f", value)[2:] for value in values)


def write_model(folder: Path, config: Record) -> Path:
    folder.mkdir()
    whole = {"max_position_embeddings": 32768, "dtype": "bfloat16", **config}
    (folder / "config.json").write_text(json.dumps(whole))
    header, end = {}, 0
    for name, shape in tensor_shapes(config):
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    listing = json.dumps(header).encode()
    listing += b" " * (-len(listing) % 8)

    generator = random.Random(0)
    pool = memoryview(bf16(generator.gauss(0, 0.02) for _ in range(POOL)) * 2)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(listing)) + listing)
        for _, shape in tensor_shapes(config):
            values = bf16([1]) * POOL if len(shape) == 1 else pool[2 * generator.randrange(POOL) :]
            for left in range(math.prod(shape), 0, -POOL):
                file.write(values[: 2 * min(left, POOL)])
    return folder


def write_rows(path: Path, config: Record, lengths: Iterable[int]) -> Path:
    generator = random.Random(0)
    return write_token_rows(path, (generator.choices(range(config["vocab_size"]), k=n) for n in lengths))
