"""The adapter for StarCraft II's minigames."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.envs.adapters.drawing import draw_grid
from rlplat.envs.adapters.sc2 import codec
from rlplat.envs.adapters.sc2.codec import AGENT
from rlplat.envs.adapters.sc2.config import LOOPS_A_SECOND, TIME_LIMITS, Sc2Config
from rlplat.envs.adapters.sc2.install import game_folder, install
from rlplat.envs.adapters.sc2.process import Pysc2Process
from rlplat.envs.game import ByAgent, Game, Outcome, Purpose
from rlplat.spec import EnvSpec
from rlplat.system.units import MIB

PLAYER_RELATIVE = 5
"""The screen's layer that says whose each unit is: nobody's, own, an ally's, neutral or hostile."""
PALETTE = [(30, 35, 45), (60, 120, 220), (90, 190, 120), (250, 210, 70), (210, 60, 60)]


class Sc2Game(Game):
    """A proxy for the process that holds pysc2, which starts the game at the first reset."""

    @classmethod
    def maker(cls, cfg: Sc2Config) -> Callable[..., Game]:
        game = None if cfg.mock else game_folder(cfg.map)
        return functools.partial(cls, cfg, install(cfg.auto_install), game)

    def __init__(self, cfg: Sc2Config, build: Path, game: Path | None, purpose: Purpose) -> None:
        self.cfg, self.memory = cfg, (70 if cfg.mock else 1000) * MIB
        self._last_loop = TIME_LIMITS[cfg.map] * LOOPS_A_SECOND
        settings = {
            "map_name": cfg.map,
            "screen": cfg.screen_size,
            "minimap": cfg.minimap_size,
            "step_mul": cfg.step_mul,
            "mock": cfg.mock,
        }
        self.pysc2 = Pysc2Process(build, game, settings)

    def describe(self) -> EnvSpec:
        return codec.describe(self.cfg, self.pysc2.call("interface"))

    def reset(self, seed: int) -> Outcome:
        return self._outcome(**self.pysc2.call("reset", seed))

    def step(self, actions: ByAgent) -> Outcome:
        return self._outcome(**self.pysc2.call("step", *actions[AGENT]))

    def _outcome(self, obs: Any, info: Any, reward: float, last: bool, discount: float) -> Outcome:
        self._screen = obs["feature_screen"]
        # A map that restarts itself spends a few loops on that, and its clock counts them.
        out_of_time = info["game_loop"] >= self._last_loop - LOOPS_A_SECOND
        truncated: ByAgent = {AGENT: last and (discount > 0 or out_of_time)}
        acting = [] if last else [AGENT]
        return Outcome(acting, {AGENT: obs}, {AGENT: info}, {AGENT: reward}, truncated)

    def render(self) -> np.ndarray:
        return draw_grid(self._screen[PLAYER_RELATIVE], PALETTE)

    def close(self) -> None:
        self.pysc2.close()
