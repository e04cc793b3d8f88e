"""Tasks whose true score is known whatever the policy does. Each is `support.scored:Name-v0`."""

import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from support.tasks import registered


class Plain(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.see(), {}

    def see(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)


@registered
class Cliff(Plain):
    """Pays 1 for each of six steps, and succeeds. About half of its episodes break at the third."""

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        self.doomed = self.np_random.random() < 0.5
        return obs * (np.nan if self.doomed and self.fault == "reset" else 1), info

    def step(self, action):
        self.age += 1
        fault = self.doomed and self.age == 3 and self.fault
        if fault == "exit" and sys.argv[0].endswith("worker.py") and Path("armed").exists():
            Path("armed").unlink()
            os._exit(1)
        blown_up = fault == "observation" or (self.fault == "last" and self.age == 6)
        obs = self.see() * (np.nan if blown_up else 1)
        reward = np.inf if fault == "reward" else 1.0
        return obs, reward, self.age == 6, False, {"is_success": True}


@registered
class Toll(Plain):
    """Each of six steps costs 1. Action 1 breaks the simulator at the third."""

    def step(self, action):
        self.age += 1
        return (
            self.see() * (np.nan if action and self.age == 3 else 1),
            -1.0,
            self.age == 6,
            False,
            {},
        )


@registered
class Lottery(Plain):
    """One step, which pays a standard normal number for each action."""

    def step(self, action):
        return self.see(), self.np_random.normal(size=2)[action], True, False, {}


@registered
class Stairs(Plain):
    """One step, which costs `height`."""

    height = 0.0

    def step(self, action):
        return self.see(), -self.height, True, False, {}


@registered
class Lever(Plain):
    """Action 1 pays 10 and ends the episode. Action 0 pays nothing, for at most five steps."""

    def step(self, action):
        self.age += 1
        return self.see(), 10.0 * action, bool(action), self.age == 5, {}


@registered
class Canvas(Plain):
    """Three steps. Like highway-env, it sees and draws nothing under SDL's dummy driver."""

    def __init__(self, render_mode=None, draws="bytes"):
        if render_mode and draws == "nothing":
            raise AssertionError("unknown render mode")
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"]}, render_mode
        self.draws = draws

    def step(self, action):
        self.age += 1
        return self.see(), self.light() + Canvas.renders, self.age == 3, False, {}

    renders = 0

    def light(self):
        return float(os.environ.get("SDL_VIDEODRIVER") != "dummy")

    def render(self):
        Canvas.renders += 1
        if self.draws == "crash":
            os.abort()
        picture = np.zeros((8 + self.age * (self.draws == "growing"), 8, 3))
        picture[:, : 1 + self.age] = self.light()
        if self.draws == "fractions":
            return picture[..., 0]
        return (255 * picture).astype(np.uint8)
