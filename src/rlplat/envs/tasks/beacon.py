"""A small screen task with an interface shaped like StarCraft II's. It is not StarCraft.

Select one of your units with a click, then click where it should walk. The episode ends when a
unit stands on the beacon.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlplat.config import BeaconConfig
from rlplat.envs.adapters.drawing import draw_grid
from rlplat.envs.adapters.gym import SoloGame
from rlplat.envs.game import Purpose
from rlplat.envs.spaces import MASK
from rlplat.errors import Refusal
from rlplat.spec import EnvSpec

NO_OP, SELECT, MOVE = range(3)
OWN, ENEMY, SELECTED, BEACON = range(4)
OWN_UNITS = 2
SPEED = 2
"""Pixels a step, along each axis."""
SLACK = 2
"""A success takes at most this many steps more than the best play."""
PALETTE = [(30, 35, 45), (60, 120, 220), (210, 60, 60), (150, 210, 255), (250, 210, 70)]


class Beacon(gymnasium.Env):
    """`move` is available only with a unit selected, and until then its mask is empty."""

    def __init__(self, size: int = 8, max_steps: int = 24) -> None:
        self.size, self.max_steps = size, max_steps
        self.observation_space = spaces.Dict(screen=spaces.Box(0, 1, (4, size, size), bool))
        click = spaces.Discrete(size * size)
        self.action_space = spaces.Dict(function=spaces.Discrete(3), select=click, move=click)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        pixels = self.np_random.choice(self.size**2, OWN_UNITS + 2, replace=False)
        places = np.stack(np.divmod(pixels, self.size), axis=1)
        self.units, (self.enemy, self.beacon) = places[:OWN_UNITS], places[OWN_UNITS:]
        self.goals, self.steps = self.units.copy(), 0
        self.selected: int | None = None
        self.fewest_steps = 1 + math.ceil(abs(self.units - self.beacon).max(1).min() / SPEED)
        return self._observe()

    def step(self, action: Any) -> Any:
        if action["function"] == SELECT:
            clicked = (self.units == divmod(action["select"], self.size)).all(1)
            self.selected = int(clicked.argmax()) if clicked.any() else None
        elif action["function"] == MOVE and self.selected is not None:
            self.goals[self.selected] = divmod(action["move"], self.size)
        self.units += (self.goals - self.units).clip(-SPEED, SPEED)
        self.steps += 1
        arrived = bool((self.units == self.beacon).all(1).any())
        obs, info = self._observe()
        info["is_success"] = arrived and self.steps <= self.fewest_steps + SLACK
        return obs, float(arrived), arrived, self.steps >= self.max_steps, info

    def _observe(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        screen, has_unit = np.zeros((4, self.size, self.size), bool), self.selected is not None
        screen[OWN, *self.units.T] = screen[ENEMY, *self.enemy] = screen[BEACON, *self.beacon] = (
            True
        )
        if has_unit:
            screen[SELECTED, *self.units[self.selected]] = True
        selectable = (screen[OWN] & ~screen[SELECTED]).ravel()
        masks = {
            "function": np.array([True, selectable.any(), has_unit]),
            "select": selectable,
            "move": np.full(self.size**2, has_unit),
        }
        return {"screen": screen}, {MASK: masks}

    def render(self) -> Any:
        screen = self._observe()[0]["screen"]
        return draw_grid((screen * np.arange(1, 5)[:, None, None]).max(0), PALETTE)


class BeaconGame(SoloGame):
    def __init__(self, cfg: BeaconConfig, purpose: Purpose) -> None:
        if cfg.size < 3:
            raise Refusal(f"env.size={cfg.size} leaves no room for the units. Try 3 or more.")
        super().__init__(Beacon(cfg.size, cfg.max_steps), channels="first")

    def describe(self) -> EnvSpec:
        spec = super().describe()
        for name, function in (("select", SELECT), ("move", MOVE)):
            spec.heads[name] = dataclasses.replace(
                spec.heads[name], points_at="screen", argument_of="function", used_by=(function,)
            )
        return spec
