"""Real models for the tests, and what it means when one cannot be had."""

import functools
import os
from pathlib import Path

import pytest

HUB_FILES = ["*.json", "*.jinja", "merges.txt", "model.safetensors"]
REFUSALS = {401, 403, 404, 451}


@functools.cache
def fetch(name, **options):
    """The model's folder, or the error."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(name, file) for file in ("model.safetensors", "tokenizer.json")]
    if all(isinstance(path, str) for path in cached):
        return Path(cached[0]).parent
    try:
        return Path(snapshot_download(name, allow_patterns=HUB_FILES, ignore_patterns=["*/*"], **options))
    except Exception as error:  # each HTTP client raises its own kinds
        return error


def is_refusal(error):
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in REFUSALS or (error.__cause__ is not None and is_refusal(error.__cause__))


def model_folder(name, **options):
    """Skips the test if there is no such folder. In CI it fails instead, unless the Hub refuses the model."""
    found = fetch(name, **options)
    if isinstance(found, Exception):
        give_up = pytest.fail if os.environ.get("CI") == "true" and not is_refusal(found) else pytest.skip
        give_up(f"{name} could not be downloaded: {found}")
    return found
