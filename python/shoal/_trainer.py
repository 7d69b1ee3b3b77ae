"""Training, whole or a step at a time, and the callbacks that a trainer knows of."""

import json
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from shoal import _native
from shoal._interrupts import Interrupts
from shoal._losses import Loss
from shoal._native import Metrics, Tensor
from shoal._recipe import ModelLike, Recipe, recipe_for
from shoal._wandb import WandBLog

T = TypeVar("T")


class Callback:
    """Override any of these. They are called on the trainer's own thread, while no rank computes."""

    def on_start(self, trainer: "Trainer") -> None:
        """The weights are loaded, from a checkpoint if the run resumes."""

    def on_gradients(self, trainer: "Trainer") -> None:
        """Between the backward pass and the update, when `trainer.gradients()` may be called."""

    def on_step(self, trainer: "Trainer", metrics: Metrics) -> None:
        """After each update."""

    def on_evaluation(self, trainer: "Trainer", valid_loss: float) -> None:
        """After each pass over the validation data, of which `trainer.validation` has more."""

    def on_end(self, trainer: "Trainer") -> None:
        """The run has finished, stopped or failed."""


class WandB(Callback):
    """Logs each step and validation. `options` go to `wandb.init`; its environment variables apply too.

    If the process has a W&B run open already, that one is used and left open.
    """

    def __init__(self, **options: object) -> None:
        self._log = WandBLog(**options)

    def on_start(self, trainer: "Trainer") -> None:
        self._log.open(trainer.recipe.settings)

    def on_step(self, trainer: "Trainer", metrics: Metrics) -> None:
        self._log.log(json.loads(metrics.json()))

    def on_evaluation(self, trainer: "Trainer", valid_loss: float) -> None:
        self._log.log({key: value for key, value in trainer.validation.items() if key != "answers"})

    def on_end(self, trainer: "Trainer") -> None:
        self._log.close()


class Trainer:
    """Starts the run in `out`, or resumes it, with the settings of `shoal train`.

    Data, losses and callbacks are called on the thread that calls the trainer. A trainer that is dropped, or
    still open at exit, is closed.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        *,
        losses: Sequence[Loss] = (),
        callbacks: Sequence[Callback] = (),
        **settings: object,
    ) -> None:
        recipe = recipe_for(model, settings)
        losses = _instances(losses, Loss, "made by jax_loss, torch_loss or Loss")
        self._callbacks = _instances(callbacks, Callback, "of a class derived from it")
        if recipe.settings.get("log") == "wandb" and not any(
            isinstance(each, WandB) for each in self._callbacks
        ):
            self._callbacks.append(WandB())
        self._started: list[Callback] = []
        self._interrupts = Interrupts()
        with self._interrupts.deferred():
            self._run = _native.Run(recipe._for_job(), self._hooks(losses, recipe.settings["device"]))
        weakref.finalize(self, self._run.close)
        self.recipe = Recipe(recipe)
        """With every automatic choice filled in."""
        self.recipe._native.apply(self._run.recipe().json())
        self.recipe._native.mark_chosen()
        self.out = Path(self.recipe.settings["out"])
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for callback in self._callbacks:
                callback.on_start(self)
                self._started.append(callback)
            on_failure.pop_all()

    def run(self) -> Metrics | None:
        """Takes all the steps that are left, and returns the last one's metrics."""
        last = None
        with self, self._interrupts.deferred():
            for metrics in self:
                last = metrics
        return last

    def step(self) -> Metrics | None:
        """Takes one step; None once the run has ended. The last also writes the model."""
        with self._working():
            return self._run.step()

    def backward(self) -> bool:
        """Takes the first half of a step, which leaves gradients. False once the run has ended."""
        with self._working():
            return self._run.backward()

    def stop_early(self) -> None:
        """Makes the step that is under way, or else the one just done, the last."""
        self._run.stop_early()

    def close(self) -> None:
        """Saves and ends the run. A new trainer with the same settings resumes it."""
        with self._working():
            self._run.close()

    @property
    def steps_done(self) -> int:
        return self._run.steps_done

    @property
    def validation(self) -> dict[str, Any]:
        """The last validation's line of metrics.jsonl; empty before the first."""
        return dict(json.loads(self._run.validation or "{}"))

    @property
    def finished(self) -> bool:
        """Whether the run has ended with its model written."""
        return self._run.is_finished

    @property
    def ranks(self) -> int:
        return self._run.ranks

    def parameters(self, rank: int | None = None) -> Mapping[str, Tensor]:
        """The parameters that train, by name: whole, or the parts that one rank holds."""
        return _Tensors(self._run.names(rank), lambda name: self._run.parameter(name, rank))

    def gradients(self, rank: int | None = None) -> Mapping[str, Tensor]:
        """Their gradients before clipping, after `backward` or in `on_gradients`. The update zeroes them."""
        return _Tensors(self._run.names(rank), lambda name: self._run.gradient(name, rank))

    def set_parameter(self, name: str, array: object) -> None:
        """Copies a whole array to every rank that holds any of the parameter."""
        self._run.set_parameter(name, array)

    def set_gradient(self, name: str, array: object) -> None:
        """The same for its gradient."""
        self._run.set_gradient(name, array)

    def __iter__(self) -> Iterator[Metrics]:
        while (metrics := self.step()) is not None:
            yield metrics

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._interrupts.deferred():
            try:
                yield
                if self._interrupts.is_asked():
                    self._run.close()
            finally:
                while self._run.has_ended and self._started:
                    self._started.pop(0).on_end(self)

    def _hooks(self, losses: Sequence[Loss], device: str) -> _native.Hooks:
        # The collector cannot see a cycle that passes through the native run.
        own = weakref.ref(self)

        def tell(event: str, *arguments: object) -> None:
            trainer = own()
            for callback in trainer._started if trainer else ():
                getattr(callback, event)(trainer, *arguments)

        hooks = _native.Hooks()
        for loss in losses:
            lower = None if device == "cpu" else loss._lowering(device)
            hooks.add_loss(loss.name, loss.taps, loss.weight, loss._compute, lower)
        hooks.should_stop(self._interrupts.is_asked)
        hooks.on_step(lambda metrics: tell("on_step", metrics))
        hooks.on_validation(lambda valid_loss: tell("on_evaluation", valid_loss))
        if any(type(each).on_gradients is not Callback.on_gradients for each in self._callbacks):
            hooks.on_gradients(lambda: tell("on_gradients"))
        return hooks


def _instances(given: Sequence[T], kind: type[T], how: str) -> list[T]:
    items = list(given)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"{item!r} is not a shoal.{kind.__name__}; give an object {how}")
    return items


class _Tensors(Mapping[str, Tensor]):
    """Looks a tensor up only when asked, since one that ranks share has to be put together."""

    def __init__(self, names: list[str], find: Callable[[str], Tensor]) -> None:
        self._names = dict.fromkeys(names)
        self._find = find

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        return self._find(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
