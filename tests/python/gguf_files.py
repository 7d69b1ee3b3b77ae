"""Making and reading GGUF files, with shoal, llama-quantize and the gguf package."""

import gguf
import torch
from gguf_peers import program

PRINTABLE = range(3, 3 + 94)  # the ids of "!" to "~"


def to_gguf(shoal, model, file, *flags):
    shoal("export", model, "--format", "gguf", "--out", file, *flags)
    return file


def quantized(file, kind, *flags):
    """llama-quantize's version of the file, beside it."""
    made = file.with_name(f"{file.stem}-{kind}.gguf")
    program("llama-quantize")(*flags, file, made, kind, 1)
    return made


def field(file, key):
    return gguf.GGUFReader(file).fields[key].contents()


def gguf_values(file):
    tensors = gguf.GGUFReader(file).tensors
    return {t.name: torch.tensor(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


def types_in(file):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}


def speaking_ascii(tensors):
    """llama-server fails on an answer that is not UTF-8. In f16, since llama-quantize starts from that."""
    endings = ("lm_head", "embed_tokens", "embeddings", "wte")
    head = next(name for ending in endings for name in tensors if name.endswith(f"{ending}.weight"))
    tensors[head][PRINTABLE.stop :] *= 0.1
    tensors[head][: PRINTABLE.start] *= 0.1
    return {name: tensor.half() for name, tensor in tensors.items()}
