"""Loads a game, and reads what its players see."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rlplat.envs.adapters.names import find_game
from rlplat.errors import Refusal, suggest
from rlplat.system.imports import load_extra

pyspiel = load_extra("pyspiel", "openspiel")
Kind = pyspiel.GameType
TENSORS = ("observation", "information_state")


def load_game(written: str, kwargs: dict[str, Any]) -> Any:
    """`written` may hold parameters too, as OpenSpiel writes them: `go(board_size=9)`."""
    name, bracket, _ = written.partition("(")
    if name.startswith("python_"):
        load_extra("open_spiel.python.games", "openspiel")
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    kind = kinds[find_game(name, kinds, "OpenSpiel")]
    if kind.dynamics == Kind.Dynamics.MEAN_FIELD:
        raise Refusal(
            f"{name} is a mean-field game, whose players are a distribution and not agents.\n"
            "Choose a game with turns or with simultaneous moves."
        )
    defaults = kind.parameter_specification
    try:
        given = (pyspiel.game_parameters_from_string(written) if bracket else {}) | kwargs
        given.pop("name", None)
        for key, value in given.items():
            if key not in defaults:
                raise Refusal(f"{name} has no parameter {key}. {suggest(key, defaults)}")
            if type(value) is int and isinstance(defaults[key], float):
                given[key] = float(value)
        return pyspiel.load_game(kind.short_name, given)
    except (pyspiel.SpielError, IndexError, TypeError) as error:
        raise Refusal(
            f"OpenSpiel cannot load {written}: {str(error).strip().splitlines()[0]}\n"
            f"Set its parameters with +env.kwargs.NAME=VALUE. It has: {', '.join(defaults)}."
        ) from error


def hides_information(game: Any) -> bool:
    return bool(game.get_type().information == Kind.Information.IMPERFECT_INFORMATION)


def choose_tensor(game: Any, asked: str) -> str:
    kind = game.get_type()
    has = [name for name in TENSORS if getattr(kind, f"provides_{name}_tensor")]
    if not (has and game.num_distinct_actions()):
        raise Refusal(
            f"OpenSpiel's {kind.short_name} has no tensor of what a player sees, so a network "
            "cannot play it.\nChoose another game."
        )
    if asked == "auto":
        return has[-1 if hides_information(game) else 0]
    if asked not in has:
        raise Refusal(f"{kind.short_name} has no {asked} tensor. Use env.tensor={has[0]}.")
    return asked


class Sight:
    """A player's tensor and legal actions. Planes keep their shape, and all else is flat."""

    def __init__(self, game: Any, tensor: str) -> None:
        self.tensor, self._options = tensor, game.num_distinct_actions()
        shape = tuple(getattr(game, f"{tensor}_tensor_shape")())
        self.shape = shape if len(shape) == 3 else (math.prod(shape),)
        recall = (
            None if tensor == "observation" else pyspiel.IIGObservationType(perfect_recall=True)
        )
        # An observer fills an array. The state itself builds a list, at 20 times the cost.
        observers = load_extra("open_spiel.python.observation", "openspiel")
        self._observer = observers.make_observation(game, recall)
        self._seen: np.ndarray = self._observer.tensor.reshape(self.shape)

    def see(self, state: Any, player: int) -> np.ndarray:
        self._observer.set_from(state, player)
        return self._seen.copy()

    def legal(self, state: Any, player: int) -> np.ndarray:
        mask = np.zeros(self._options, bool)
        mask.put(state.legal_actions(player), True)
        return mask
