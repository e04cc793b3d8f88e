"""Gymnasium tasks. Each is `env.id=support.tasks:Name-v0`."""

import gymnasium
import numpy as np
from gymnasium import spaces


def registered(task):
    gymnasium.register(f"{task.__name__}-v0", f"{task.__module__}:{task.__name__}")
    return task


@registered
class Cue(gymnasium.Env):
    """Pays 1 for the action that matches the cue, which is shown `delay` steps before."""

    def __init__(self, options=4, delay=0):
        self.options, self.delay = options, delay
        self.observation_space = spaces.Box(0, 1, (options + 1,))
        self.action_space = spaces.Discrete(options)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.integers(self.options), 0
        return self.show(self.cue), {}

    def step(self, action):
        self.age += 1
        over = self.age > self.delay
        return self.show(-1), float(over and action == self.cue), over, False, {}

    def show(self, index):
        return np.eye(self.options + 1, dtype=np.float32)[index]


@registered
class Recall(gymnasium.Env):
    """Shows ±0.6, and then nothing. The second action costs its squared distance from that."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.choice([-0.6, 0.6]), 0
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.age += 1
        cost = (action[0] - self.cue) ** 2 if self.age == 2 else 0.0
        return np.float32([0, 1]), -float(cost), self.age == 2, False, {}


@registered
class HighestLegal(gymnasium.Env):
    """Shows nothing but a mask. The highest legal action pays 1, and an illegal one raises."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action], "an illegal action was taken"
        reward, self.age = float(action == self.mask.nonzero()[0].max()), self.age + 1
        obs, info = self.observe()
        return obs, reward, self.age == 2, False, info

    def observe(self):
        self.mask = self.np_random.permutation([True, True, False, False])
        return np.ones(1, np.float32), {"action_mask": self.mask}


@registered
class Endless(gymnasium.Env):
    """Pays 1 a step until a time limit of 5, which is a true ending only if it `terminates`."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminates=False, continuous=False):
        self.terminates = terminates
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.age += 1
        over = self.age == 5
        return np.ones(1, np.float32), 1.0, over and self.terminates, over, {}


@registered
class Counter(gymnasium.Env):
    """Shows its age and a number drawn at the reset, in one array that it keeps overwriting."""

    observation_space = spaces.Box(0, 1000, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(3,)):
        self.lengths, self.array = lengths, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.array[:] = 0, self.np_random.random()
        self.length = self.np_random.choice(self.lengths)
        return self.array, {}

    def step(self, action):
        self.array[0] += 1
        return self.array, 1.0, False, self.array[0] == self.length, {}


@registered
class Aim(gymnasium.Env):
    """The nearer that a real number in [10, 14] comes to 12 plus the cue, the more it pays."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(10, 14, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.cue, {}

    def step(self, action):
        return self.cue, 1 - abs(action[0] - 12 - self.cue[0]), True, False, {}


VECTOR, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Discrete(3)
SPACES = {
    "smallest": (spaces.Box(0, 1, (1,)), spaces.Discrete(1)),
    "offsets": (spaces.Discrete(4, start=-2), spaces.Discrete(3, start=5)),
    "several": (
        spaces.MultiDiscrete([2, 5], start=[1, 0]),
        spaces.MultiDiscrete([2, 3], start=[0, 4]),
    ),
    "binary": (spaces.MultiBinary((2, 2)), spaces.MultiBinary(3)),
    "image": (spaces.Box(0, 255, (8, 8, 3), np.uint8), CHOICE),
    "nested": (
        spaces.Dict(
            words=spaces.Text(5),
            inner=spaces.Dict(pair=spaces.Tuple([VECTOR, CHOICE])),
            picture=spaces.Box(0, 255, (1, 36, 36), np.uint8),
        ),
        spaces.Dict(one=CHOICE, more=spaces.Tuple([CHOICE, spaces.MultiBinary(2)])),
    ),
    "masked": (spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(3)), CHOICE),
    "continuous": (VECTOR, spaces.Box(np.float32([0, -5]), np.float32([1, 5]))),
    "mixed": (VECTOR, spaces.Tuple([CHOICE, spaces.Box(-2, 2, (1,))])),
    "steering": (
        spaces.Dict(gear=CHOICE, speed=VECTOR, view=spaces.Box(0, 255, (8, 8, 3), np.uint8)),
        spaces.Dict(pedals=spaces.Box(0, 1, (2,)), wheel=spaces.Box(-3, 3, (1,))),
    ),
    "unbounded": (VECTOR, spaces.Box(0, np.inf, (1,))),
    "graph": (spaces.Graph(VECTOR, None), CHOICE),
}


@registered
class Noise(gymnasium.Env):
    """Random observations from one of `SPACES`. It raises on an action that it does not allow."""

    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action} is not in {self.action_space}"
        assert self.mask is None or self.mask[action], "an illegal action was taken"
        reward, end, cut = self.np_random.random(3)
        return self.observe(), reward, end < 0.1, cut < 0.1, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        obs = self.observation_space.sample()
        self.mask = obs.get("action_mask") if isinstance(obs, dict) else None
        if self.mask is not None:
            self.mask[self.np_random.integers(3)] = 1
        return obs


@registered
class Liar(Cue):
    """Returns frames of another shape than it declares."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 1, (84, 84))


@registered
class Unseeded(Counter):
    """Cannot be replayed, since it ignores its seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None)
