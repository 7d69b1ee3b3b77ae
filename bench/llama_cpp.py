"""The programs of llama.cpp, built for this CPU by scripts/bench."""

import os
from pathlib import Path

from bench.common import SHOAL, Finished, measure

# shoal's name for a width, and llama.cpp's type with the same bits a weight.
GGUF_TYPES = {"int8": "Q8_0", "int4": "Q4_0"}


def program(name: str) -> Path:
    return Path(os.environ["LLAMA_CPP_BIN"], f"llama-{name}")


def llama(name: str, *arguments: object) -> Finished:
    return measure(program(name), *arguments)


def export_f16(model: object, folder: Path) -> Path:
    path = folder / "F16.gguf"
    measure(SHOAL, "export", model, "--format", "gguf", "--gguf-type", "f16", "--out", path)
    return path


def quantize(f16: Path, kind: str, *options: object) -> Path:
    path = f16.with_stem(kind)
    llama("quantize", *options, f16, path, kind)
    return path
