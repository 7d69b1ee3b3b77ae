"""What a Trainer tells its user as it goes."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

from shoal._native import Metrics

if TYPE_CHECKING:
    from shoal._trainer import Trainer


class Callback:
    """Override any of these. They are called on the trainer's own thread, while no rank computes."""

    def on_start(self, trainer: "Trainer") -> None:
        """The weights are loaded, from a checkpoint if the run resumes."""

    def on_gradients(self, trainer: "Trainer") -> None:
        """Between the backward pass and the update, when `trainer.gradients()` may be called."""

    def on_step(self, trainer: "Trainer", metrics: Metrics) -> None:
        """After each update."""

    def on_evaluation(self, trainer: "Trainer", valid_loss: float) -> None:
        """After each pass over the validation data."""

    def on_end(self, trainer: "Trainer") -> None:
        """The run has finished, stopped or failed."""


class EarlyStopping(Callback):
    """Finishes the run once `patience` validations in a row have not beaten the best by `min_delta`."""

    def __init__(self, patience: int = 3, min_delta: float = 0.0) -> None:
        self.patience = patience
        self.min_delta = min_delta
        self.best = math.inf
        self._misses = 0

    def on_start(self, trainer: "Trainer") -> None:
        settings = trainer.recipe.settings
        is_named = "valid_data" in settings or "valid_data" in trainer.recipe._rows
        may_have_splits = any(Path(path).is_dir() for path in settings.get("data", []))
        if not (is_named or settings["valid_fraction"] or may_have_splits):
            logging.getLogger("shoal").warning(
                "EarlyStopping does nothing without valid_data or valid_fraction"
            )

    def on_evaluation(self, trainer: "Trainer", valid_loss: float) -> None:
        if valid_loss < self.best - self.min_delta:
            self.best, self._misses = valid_loss, 0
            return
        self._misses += 1
        if self._misses >= self.patience:
            trainer.stop_early()
