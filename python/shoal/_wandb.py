"""Logging to Weights & Biases."""

import importlib.util
import secrets
from pathlib import Path
from typing import Any

from shoal._native import InputError


class WandBLog:
    """`options` go to `wandb.init`. A W&B run that the process has open already is used and left open."""

    def __init__(self, **options: object) -> None:
        if importlib.util.find_spec("wandb") is None:
            raise InputError("logging to Weights & Biases needs its client: pip install wandb")
        self._options = options
        self._run: Any = None
        self._owns_run = False

    def open(self, settings: dict[str, Any]) -> None:
        import wandb

        self._run, self._owns_run = wandb.run, wandb.run is None
        if not self._owns_run:
            return
        out = Path(settings["out"])
        # What a run is named by stays in its folder, so that a resumed run goes on in the same charts.
        saved_id = out / "wandb-id.txt"
        if not saved_id.exists():
            saved_id.write_text(wandb.setup().settings.run_id or secrets.token_hex(6))
        config = {key: value for key, value in settings.items() if key != "api_key"}
        usual = {"id": saved_id.read_text().strip(), "resume": "allow", "dir": out, "config": config}
        options: dict[str, Any] = {**usual, **self._options}
        self._run = wandb.init(**options)

    def log(self, line: dict[str, Any]) -> None:
        """Takes a line of metrics.jsonl."""
        step = line.pop("step")
        line |= {f"losses/{name}": value for name, value in line.pop("losses", {}).items()}
        for layer, shares in enumerate(line.pop("expert_load", [])):
            line[f"busiest_expert/layer_{layer}"] = max(shares)
        if line.get("seconds"):
            line["tokens_per_second"] = line["tokens"] / line["seconds"]
        self._run.log(line, step=step)

    def close(self) -> None:
        if self._owns_run:
            self._run.finish()
