"""A short way for the commonest step: one agent, one vector, and an episode that goes on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rlplat.envs.adapters.gym import SoloGame
from rlplat.envs.game import Game, Outcome
from rlplat.envs.space_codec import SpaceCodec
from rlplat.spec import MASK, Arrays

NUMBERS = (float, int, np.float64, np.float32)


def plain_step(game: Game, codec: Any, view: Arrays) -> Callable[[], Outcome | None] | None:
    """A function that steps `game`, and writes such a step straight into its row `view`.

    It returns any other step's outcome, to be checked and written as usual.
    """
    spec = codec.spec
    if not (isinstance(game, SoloGame) and game.steps_plainly() and type(codec) is SpaceCodec):
        return None
    (part, *others), field = spec.native["obs"][0], next(iter(spec.obs.values()))
    if others or part["path"] or field.kind != "vector" or spec.native["masked"]:
        return None
    if spec.info or spec.kept_info or spec.state_size or spec.multi_agent:
        return None
    shape, dtype = tuple(part["shape"]), np.dtype(field.dtype)
    seen, read = view[f"obs/{part['key']}"].reshape(shape), codec.reader(0)
    cells: list[Any] = [view[name].data for name in ("reward", "alive", "valid")]
    reward_cell, alive, valid = cells

    def step() -> Outcome | None:
        report = game.env.step(read(view, 0))
        if type(report) is tuple and len(report) == 5:
            obs, reward, terminated, truncated, info = report
            if (
                type(obs) is np.ndarray
                and obs.shape == shape
                and obs.dtype is dtype
                and type(reward) in NUMBERS
                and (terminated is False or terminated is np.False_)
                and (truncated is False or truncated is np.False_)
                and type(info) is dict
                and MASK not in info
            ):
                seen[...], reward_cell[0], alive[0], valid[0] = obs, reward, True, True
                return None
        return game.outcome_of(report)

    return step
