"""Level-based foraging: a Gymnasium environment with tuple spaces, and three quirks."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import lbforaging  # noqa: F401  (registers its environments)
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import WrapperSpec

from rlplat.config import LibraryConfig
from rlplat.envs.adapters.drawing import draw_grid
from rlplat.envs.adapters.gym import TupleGame
from rlplat.envs.game import Game, Outcome, Purpose
from rlplat.errors import Refusal, suggest

FLOOR, FOOD, PLAYER = (245, 243, 235), (205, 60, 50), (45, 100, 190)


class TimeLimitTruncates(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """lbforaging reports its time limit as a termination. Only the last food's going is one."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, done, truncated, info = self.env.step(action)
        food_left = bool(self.get_wrapper_attr("field").any())
        return obs, reward, done and not food_left, truncated or (done and food_left), info


class LbfGame(TupleGame):
    @classmethod
    def maker(cls, cfg: LibraryConfig) -> Callable[..., Game]:
        tasks = [name for name in gymnasium.registry if name.startswith("Foraging")]
        if cfg.id not in tasks:
            raise Refusal(f"lbforaging has no task {cfg.id}. {suggest(cfg.id, tasks)}")
        return functools.partial(cls, cfg, gymnasium.spec(cfg.id))

    def __init__(self, cfg: LibraryConfig, registration: Registration, purpose: Purpose) -> None:
        ending = WrapperSpec(TimeLimitTruncates.__name__, f"{__name__}:TimeLimitTruncates", {})
        registration = dataclasses.replace(registration, additional_wrappers=(ending,))
        # Its own renderer needs a display, so a video is drawn here instead.
        super().__init__(cfg, registration, "train")
        self._world: Any = self.env.unwrapped

    def reset(self, seed: int) -> Outcome:
        # Players avoid the cells where the last episode ended, which would tie this one to it.
        for player in self._world.players:
            player.position = None
        return super().reset(seed)

    def render(self) -> np.ndarray:
        cells = (self._world.field > 0).astype(int)
        for player in self._world.players:
            cells[player.position] = 2
        return draw_grid(cells, (FLOOR, FOOD, PLAYER))
