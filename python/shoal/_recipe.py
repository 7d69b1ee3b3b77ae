"""A job's settings, under the names of the command's flags."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

from shoal import _native
from shoal._mesh import Mesh, PartitionSpec
from shoal._rewards import RewardFunction, for_engine, named_rewards
from shoal._rows import Rows

PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]


class Recipe:
    """`Recipe("org/name", lora=16, lr=1e-4)`; `Recipe(other, steps=50)` is a changed copy.

    Every flag is a key, with `_` for `-`. None restores a default. `data` and `valid_data` may be iterables,
    and `reward` may have functions.
    """

    def __init__(self, model: "ModelLike | None" = None, **settings: object) -> None:
        self._native: _native.Recipe
        self._rows: dict[str, Iterable[object]] = {}
        self._rewards: dict[str, RewardFunction] = {}
        if isinstance(model, Recipe):
            self._rewards = dict(model._rewards)
            self._native, self._rows = _native.Recipe(model._native), dict(model._rows)
        else:
            self._native, settings = _native.Recipe(), {"model": model, **settings}
        for key, value in settings.items():
            if key in ("recipe", "hardware"):
                raise _native.InputError(f"{key} is no setting; use shoal.Recipe.from_file(file, hardware)")
            if isinstance(value, float) and not math.isfinite(value):
                raise _native.InputError(f"{key} must be finite, not {value}")
        for key in settings.keys() & {"data", "valid_data"}:
            value = settings[key]
            self._rows.pop(key, None)
            if value is not None and not _names_files(value):
                self._rows[key], settings[key] = _iterable(key, value), None
        if settings.get("reward") is not None:
            settings["reward"], self._rewards = named_rewards(settings["reward"])
        self._native.apply(json.dumps(settings, default=_as_json))
        self._native.mark_typed("{}")

    @classmethod
    def from_file(cls, file: PathLike, hardware: str = "", **settings: object) -> Self:
        """A TOML recipe, under the hardware rule that matches, with `settings` laid over it."""
        recipe = cls()
        recipe._native = _native.Recipe.load(os.fspath(file), hardware)
        return cls(recipe, **settings)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are not left to the job."""
        return dict(json.loads(self._native.json()))

    def _for_job(self) -> _native.Recipe:
        """With readers of its own for the iterables."""
        native = _native.Recipe(self._native)
        for key, source in self._rows.items():
            rows = Rows(source)
            native.set_rows(key, rows.extent, rows.start, rows.read)
        for name, function in self._rewards.items():
            native.set_reward(name, for_engine(name, function, self.settings["reward_timeout"]))
        return native

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.settings, **self._rows}
        if self._rewards and "reward" in state:
            state["reward"] = [
                self._rewards.get(spec.removeprefix("function:"), spec) for spec in state["reward"]
            ]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Recipe(**state)))

    def __repr__(self) -> str:
        usual = Recipe().settings
        changed = (f"{key}={value!r}" for key, value in self.settings.items() if usual.get(key) != value)
        return f"Recipe({', '.join(changed)})"


ModelLike: TypeAlias = PathLike | Recipe


def recipe_for(model: ModelLike | None, settings: Mapping[str, object]) -> Recipe:
    """A recipe may serve many jobs, but one that has no use for these keywords refuses them."""
    recipe = Recipe(model, **settings)
    typed = {key: "rows" if key in recipe._rows else value for key, value in settings.items()}
    if typed.get("reward") is not None:
        typed["reward"] = recipe.settings.get("reward")
    recipe._native.mark_typed(json.dumps(typed, default=_as_json))
    return recipe


def _names_files(data: object) -> bool:
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _iterable(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        raise _native.InputError(
            f"{key} is a mapping with the keys {list(value)[:5]}; pick one of its splits"
        )
    if not (hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
        raise _native.InputError(f"{key} must be a path or an iterable of rows, not {type(value).__name__}")
    return value


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mesh):
        return str(value)
    if isinstance(value, PartitionSpec):
        return value.dimensions
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise _native.InputError(f"a setting cannot be of the type {type(value).__name__}")
