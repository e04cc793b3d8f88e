"""`env.schedules`: attributes of an environment that follow the run's step count."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlplat.config import EnvConfig
from rlplat.config.schedules import function_of
from rlplat.envs.isolated import IsolatedGame
from rlplat.envs.layers import layers_of
from rlplat.errors import Refusal, suggest

WHOLE = (int, np.integer, np.bool_)
_ABSENT = object()


class Curriculum:
    """It is false if there is nothing to set."""

    def __init__(self, cfg: EnvConfig) -> None:
        given = dict(_entries(cfg.schedules))
        self._functions = {
            name: function_of(x, f"env.schedules.{name}") for name, x in given.items()
        }
        self._whole = {
            name
            for name, points in given.items()
            if isinstance(points, list) and all(type(value) is int for _, value in points)
        }

    def __bool__(self) -> bool:
        return bool(self._functions)

    def at(self, step: int) -> dict[str, Any]:
        return {name: function(step) for name, function in self._functions.items()}

    def same_at(self, step: int, other: int) -> bool:
        """Whether the task is the same at both steps."""
        return all(map(np.array_equal, self.at(step).values(), self.at(other).values()))

    def apply(self, game: Any, step: int) -> None:
        for name, value in self.at(step).items():
            for layers in _environments_of(game.game if isinstance(game, IsolatedGame) else game):
                _set(layers, name, value, name in self._whole)


def _entries(schedules: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Hydra nests a dotted name, such as `world.gravity`."""
    for name, given in schedules.items():
        if isinstance(given, dict) and "_target_" not in given:
            yield from _entries(given, f"{prefix}{name}.")
        elif given is not None:
            yield prefix + name, given


def _environments_of(game: Any) -> list[list[Any]]:
    """Each one's layers, outermost first, and then the adapter's."""
    adapter, *layers = layers_of(game)
    inside = vars(layers[-1]).get("envs") if layers else None  # Gymnasium's `SyncVectorEnv`
    return [[*layers, *each, adapter] for each in (map(layers_of, inside) if inside else [[]])]


def _set(layers: list[Any], name: str, value: Any, whole: bool) -> None:
    """A whole number stays one, if all the points of its line are `whole`."""
    first, *_ = path = name.split(".")
    holders = [x for x in layers if inspect.getattr_static(x, first, _ABSENT) is not _ABSENT]
    try:
        holder = functools.reduce(getattr, path[:-1], holders[0])
        before = getattr(holder, path[-1])
    except (IndexError, AttributeError):
        known = {key for x in layers[:-1] or layers for key in vars(x) if key[0] != "_"}
        raise Refusal(
            f"env.schedules.{name}: the environment has no such attribute. {suggest(name, known)}"
        ) from None
    if isinstance(value, np.floating):  # a point on a line
        value = type(before)(round(value)) if whole and isinstance(before, WHOLE) else float(value)
    setattr(holder, path[-1], value)
