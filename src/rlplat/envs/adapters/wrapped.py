"""What the games around a Gymnasium and a PettingZoo environment do alike."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rlplat.envs.game import Game
from rlplat.envs.layers import state_holders


class WrappedGame(Game):
    """Its state, its pictures and its closing are those of `env`."""

    env: Any

    @functools.cached_property
    def state_holder(self) -> Any:
        return state_holders(self.env)[0]

    def state(self) -> np.ndarray:
        return np.asarray(self.state_holder.state())

    def render(self) -> np.ndarray | None:
        picture = self.env.render()
        return picture if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.env.close()
