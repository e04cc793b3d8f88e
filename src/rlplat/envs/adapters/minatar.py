"""MinAtar: five Atari games in miniature, each with its minimal set of actions."""

from __future__ import annotations

from typing import Any

import numpy as np
from minatar.gym import BaseEnv

from rlplat.config import MinAtarConfig
from rlplat.envs.adapters.drawing import draw_grid
from rlplat.envs.adapters.gym import SoloGame
from rlplat.envs.adapters.names import find_game
from rlplat.envs.game import Outcome, Purpose

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
PALETTE = [(20, 20, 30)] + [
    (255 - 23 * i, 90 + 67 * i % 166, 60 + 101 * i % 196) for i in range(10)
]


class MinAtarGame(SoloGame):
    def __init__(self, cfg: MinAtarConfig, purpose: Purpose) -> None:
        env = BaseEnv(
            find_game(cfg.game, GAMES, "MinAtar"),
            use_minimal_action_set=True,
            sticky_action_prob=cfg.sticky_actions,
        )
        super().__init__(env, channels="last")
        self._world: Any = env.game

    def reset(self, seed: int) -> Outcome:
        # MinAtar lets an action stick across a reset, which would tie this episode to the last.
        self._world.last_action = 0
        return super().reset(seed)

    def render(self) -> np.ndarray:
        planes = self._world.state()
        return draw_grid((planes * np.arange(1, planes.shape[-1] + 1)).max(-1), PALETTE)
