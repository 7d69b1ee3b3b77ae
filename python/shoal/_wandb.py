"""Logging to Weights & Biases."""

import importlib.util
import json
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal._callbacks import Callback
from shoal._native import InputError, Metrics

if TYPE_CHECKING:
    from shoal._trainer import Trainer


class WandB(Callback):
    """Logs each step and validation. `options` go to `wandb.init`; its environment variables apply too.

    If the process has a W&B run open already, that one is used and left open.
    """

    def __init__(self, **options: object) -> None:
        if importlib.util.find_spec("wandb") is None:
            raise InputError("logging to Weights & Biases needs its client: pip install wandb")
        self._options = options
        self._run: Any = None
        self._owns_run = False

    def on_start(self, trainer: "Trainer") -> None:
        self._open(trainer.recipe.settings)

    def on_step(self, trainer: "Trainer", metrics: Metrics) -> None:
        self._log(json.loads(metrics.json()))

    def on_evaluation(self, trainer: "Trainer", valid_loss: float) -> None:
        self._log({"step": trainer.steps_done, "valid_loss": valid_loss})

    def on_end(self, trainer: "Trainer") -> None:
        self._close()

    def _open(self, settings: dict[str, Any]) -> None:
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

    def _log(self, line: dict[str, Any]) -> None:
        """Takes a line of metrics.jsonl."""
        step = line.pop("step")
        line |= {f"losses/{name}": value for name, value in line.pop("losses", {}).items()}
        for layer, shares in enumerate(line.pop("expert_load", [])):
            line[f"busiest_expert/layer_{layer}"] = max(shares)
        if line.get("seconds"):
            line["tokens_per_second"] = line["tokens"] / line["seconds"]
        self._run.log(line, step=step)

    def _close(self) -> None:
        if self._owns_run:
            self._run.finish()
