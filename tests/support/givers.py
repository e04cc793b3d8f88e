"""Gymnasium tasks that give masks, states, rewards and observations in less common ways."""

import contextlib
import copy
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rlplat.experience.evaluation.play import evaluate
from support.agents import brief, configure, learn, started

ZERO = np.zeros(1, np.float32)


def settings(name, *overrides, agent="ppo", env="gym", **kwargs):
    """For one of this module's tasks, under `env=gym` or `env=vector`."""
    named = f"env.id=support.givers:{name}-v0"
    preset = "Cue" if env == "gym" else env
    return configure(agent, preset, named, *brief(agent), *overrides, **kwargs)


def evaluation(cfg, steps=0):
    with started(cfg) as module:
        learn(module, steps)
        return evaluate(cfg, module.source, module.loss, last=True)


@contextlib.contextmanager
def rollouts_of(module):
    """What an on-policy algorithm's `prepare` is given, with what it returns as `extra`."""
    seen, prepare = [], module.loss.prepare

    def recording(rollout):
        seen.append(copy.deepcopy(rollout))
        seen[-1].extra = prepare(rollout)
        return seen[-1].extra

    with mock.patch.object(module.loss, "prepare", recording):
        yield seen


def rollouts(cfg, steps):
    with started(cfg) as module, rollouts_of(module) as seen:
        learn(module, steps)
    return seen


class Count(gymnasium.Env):
    """Shows 1, 2, 3 and then terminates, showing `last`. `told` is its last info."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, last=4.0, told=None, pay=1.0):
        self.last, self.told, self.pay = last, told or {}, pay

    def reset(self, *, seed=None, options=None):
        self.shown = 1
        return np.float32([1]), {}

    def step(self, action):
        self.shown += 1
        if self.shown < 4:
            return np.float32([self.shown]), self.pay, False, False, {}
        return self.last and np.float32([self.last]), self.pay, True, False, dict(self.told)


class Keys(gymnasium.Env):
    """One key of five fits, for 1; another costs 1. Only the mask says which."""

    action_space = spaces.Discrete(5)

    def __init__(self, by="method"):
        self.by, self.observation_space = by, spaces.Box(0, 1, (1,))
        if by == "obs":
            parts = {"seen": self.observation_space, "action_mask": spaces.MultiBinary(5)}
            self.observation_space = spaces.Dict(parts)
        if by == "method":
            self.action_masks = lambda: np.arange(5) == self.fits

    def show(self):
        self.fits = int(self.np_random.integers(5))
        mask = np.int8(np.arange(5) == self.fits)
        if self.by == "obs":
            return {"seen": ZERO, "action_mask": mask}, {}
        return ZERO, {"info": {"action_mask": mask}, "list": {"action_mask": list(mask)}}.get(
            self.by, {}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 6
        return self.show()

    def step(self, action):
        reward, self.left = (1.0 if action == self.fits else -1.0), self.left - 1
        obs, info = self.show()
        return obs, reward, False, not self.left, info


class Throttle(gymnasium.Env):
    """A Box action, with a mask in the observation or in `info`."""

    action_space = spaces.Box(0, 1, (2,))

    def __init__(self, by="obs"):
        self.by, parts = by, {"seen": spaces.Box(0, 1, (1,))}
        masks = {"action_mask": spaces.Box(0, 1, (2,))} if by == "obs" else {}
        self.observation_space = spaces.Dict(parts | masks)

    def reset(self, *, seed=None, options=None):
        mask = {"action_mask": np.float32([0, 1])}
        return ({"seen": ZERO} | mask, {}) if self.by == "obs" else ({"seen": ZERO}, mask)

    def step(self, action):
        obs, info = self.reset()
        return obs, 0.0, True, False, info


class Objectives(gymnasium.Env):
    """One agent, whose observation and action are both pairs, and which has two objectives."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)
    reward_space = spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return (0, 1), {}

    def step(self, action):
        return (0, 1), np.float32([1, 2]), True, False, {}


def summed(env):
    return gymnasium.wrappers.TransformReward(env, np.sum)


class Reading(gymnasium.Env):
    """Asks whether a number is `base`, or `base + gap`."""

    action_space = spaces.Discrete(2)

    def __init__(self, base, gap, dtype):
        self.base, self.gap = base, gap
        self.observation_space = spaces.Box(0, 2e9, (1,), np.dtype(dtype).type)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, space = int(self.np_random.integers(2)), self.observation_space
        self.obs = np.full(space.shape, self.base + self.gap * self.answer, space.dtype)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer), True, False, {}


class Codes(gymnasium.Env):
    """Asks which of the first two cells holds the code 3. The other cells are at random."""

    observation_space, action_space = spaces.Box(0, 255, (12,), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2))
        self.obs = self.np_random.integers(2, size=12, dtype=np.uint8)
        self.obs[:2] = (1, 3) if self.answer else (3, 1)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer), True, False, {}


class CountWithState(Count):
    def state(self):
        return np.float32([-self.shown])


class Overseen(gymnasium.Wrapper):
    def state(self):
        return np.float32([self.unwrapped.shown, 7])


class Timed(gymnasium.Wrapper):
    def state(self):
        return np.float64([1_700_000_000 + self.unwrapped.shown])


class Centred(gymnasium.ObservationWrapper):
    """A home-made normaliser. Without `applied` it only keeps a record."""

    def __init__(self, env, applied=True):
        super().__init__(env)
        self.running_mean, self.applied = np.zeros(1, np.float32), applied

    def observation(self, obs):
        self.running_mean += 0.1 * (obs - self.running_mean)
        return obs - self.running_mean if self.applied else obs


def normalised(by):
    if by in ("Centred", "recorded"):
        return Centred(Count(), applied=by == "Centred")
    if by == "frozen":
        env = gymnasium.wrappers.NormalizeObservation(Count())
        env.update_running_mean = False
        return env
    return getattr(gymnasium.wrappers, by)(Count())


def unnamed(num_envs):
    """It resets in the same step, and does not say so."""
    vector = SyncVectorEnv([Count] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)
    wrapper = gymnasium.vector.VectorWrapper(vector)
    wrapper.metadata = {}
    return wrapper


for task in (Count, CountWithState, Keys, Throttle, Objectives, Reading, Codes, normalised):
    gymnasium.register(f"{task.__name__}-v0", task)
gymnasium.register("Unnamed-v0", vector_entry_point=unnamed)
