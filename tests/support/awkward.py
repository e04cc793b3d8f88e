"""Tasks whose numbers have an awkward scale, bound or type."""

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS = 4


class Signal(gymnasium.Env):
    """Naming the cue pays `pay`, four times. From step `since` of a copy's life it is awkward."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind="plain", size=1.0, pay=1.0, since=0):
        self.kind, self.size, self.pay, self.since, self.age = kind, size, pay, since, 0
        self.observation_space = {
            "codes": spaces.Box(0, 255, (5, 5, 3), np.uint8),
            "fractions": spaces.Box(0, 1, (2,), np.int32),
            "stray": spaces.Box(0, 1, (2,)),
            "uneven": spaces.MultiDiscrete([3, 2, 7], start=[1, 0, -2]),
            "countless": spaces.Discrete(int(size)),
        }.get(kind, spaces.Box(-np.inf, np.inf, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = STEPS
        return self.observe()

    def step(self, action):
        reward = self.pay * float(action == self.cue)
        self.left, self.age = self.left - 1, self.age + 1
        obs, info = self.observe()
        return obs, reward, not self.left, False, info

    def observe(self):
        self.cue = cue = int(self.np_random.integers(2))
        late, noise = self.age >= self.since, self.np_random.uniform(0.9, 1.1)
        if self.kind == "codes":
            grid = self.np_random.integers(11, size=(5, 5, 3), dtype=np.uint8)
            grid[2, 2, 0] = 1 + cue
            grid[:, :, 1:] //= 8
            return grid + 20, {}  # too large to be told from pixels
        if self.kind == "uneven":
            return np.array([1 + int(3 * noise) % 3, cue, self.left - 2]), {}
        if self.kind == "countless":
            return cue, {}
        if self.kind == "fractions":
            return np.array([cue, 0.5 * late]), {}
        info = {"action_mask": np.full(2, not late, np.int8)} if self.kind == "stuck" else {}
        return np.array([cue, noise * (self.size if late else 1)], np.float32), info


class Reach(gymnasium.Env):
    """One step, which costs the action's distance from `best`."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, low=-np.inf, high=np.inf, best=0.0, dtype="float32"):
        self.best, self.action_space = best, spaces.Box(low, high, (1,), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.ones(1, np.float32), -abs(float(action[0]) - self.best), True, False, {}


class Growing(gymnasium.Env):
    """It pays 1 a step and is only ever cut short, in a state larger than any that is acted in.

    Bootstrapping from that state makes values grow without end (Tsitsiklis and Van Roy, 1996).
    """

    observation_space = spaces.Box(0, 8, (1,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.full(1, 2, np.float32), {}

    def step(self, action):
        return np.full(1, 8, np.float32), 1.0, False, True, {}


for task in (Signal, Reach, Growing):
    gymnasium.register(f"{task.__name__}-v0", task)


def named(name):
    return f"env.id=support.awkward:{name}-v0"
