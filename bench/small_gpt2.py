"""A pretrained GPT-2 cut small, for benchmarks that fine-tune for hundreds of steps."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from bench.common import read_jsonl, write_token_rows


def write_model_and_rows(repo: str, layers: int, data: Path, length: int, folder: Path) -> None:
    """Writes model/ with the first layers and only the tokens in use, and rows/ with each text's end."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    splits = {
        name: [tokenizer.encode(row["text"]).ids[-length:] for row in read_jsonl(data / name)]
        for name in ("train.jsonl", "valid.jsonl")
    }
    used = sorted({token for rows in splits.values() for row in rows for token in row})
    renumbered = {token: number for number, token in enumerate(used)}
    (folder / "rows").mkdir()
    for name, rows in splits.items():
        write_token_rows(folder / "rows" / name, ([renumbered[token] for token in row] for row in rows))

    tensors = {
        name: values[used] if name.endswith("wte.weight") else values
        for name, values in load_file(hf_hub_download(repo, "model.safetensors")).items()
        if ".h." not in f".{name}" or int(name.partition("h.")[2].partition(".")[0]) < layers
    }
    config = json.loads(Path(hf_hub_download(repo, "config.json")).read_text())
    config |= {"n_layer": layers, "vocab_size": len(used), "bos_token_id": None, "eos_token_id": None}
    (folder / "model").mkdir()
    save_file(tensors, folder / "model" / "model.safetensors")
    (folder / "model" / "config.json").write_text(json.dumps(config))
