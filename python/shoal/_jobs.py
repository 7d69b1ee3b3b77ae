"""The jobs that are one call. Each takes the settings of its command."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shoal import _native
from shoal._recipe import ModelLike, PathLike, recipe_for


@dataclass(frozen=True)
class Scores:
    loss: float
    perplexity: float
    bits_per_byte: float
    token_accuracy: float
    targets: int
    examples: int
    score: float | None = None
    """By `metric`. Each of these is None unless the settings or the rows call for it."""
    dpo_loss: float | None = None
    margin: float | None = None
    pair_accuracy: float | None = None
    reward: float | None = None
    kl: float | None = None


def evaluate(model: ModelLike, **settings: object) -> Scores:
    """Scores a model on `data`: files, or an iterable that ends."""
    result = _native.evaluate(recipe_for(model, settings)._for_job())
    figures: dict[str, Any] = result[-1]
    return Scores(*result[:-1], **figures)


def export(model: ModelLike, out: PathLike, **settings: object) -> Path:
    """Writes a model to `out` in the `format` "hf", "peft", "gguf", "gguf-lora" or "ollama"."""
    _native.export(recipe_for(model, settings)._for_job(), os.fspath(out))
    return Path(out)


def plan(
    model: ModelLike, job: Literal["train", "serve"] = "train", *, topology: PathLike = "", **settings: object
) -> dict[str, Any]:
    """What `shoal plan --json` prints: `peak_bytes`, `fits`, `tokens_per_second`, `ranks` and more."""
    if job not in ("train", "serve"):
        raise _native.InputError(f"a plan is for 'train' or 'serve', not {job!r}")
    recipe = recipe_for(model, settings)._for_job()
    return dict(json.loads(_native.plan(recipe, job == "serve", os.fspath(topology))))
