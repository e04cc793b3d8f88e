"""Environments that are legal, or nearly so, and that an adapter could get wrong."""

import os
import random
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

UNIT, TWO, THREE = spaces.Box(-1, 1, (1,)), spaces.Discrete(2), spaces.Discrete(3)
ZERO = np.zeros(1, np.float32)
LOCK = threading.Lock()


def registered(entry_point):
    gymnasium.register(f"{entry_point.__name__}-v0", entry_point)
    return entry_point


@registered
class Plain(gymnasium.Env):
    """Five steps that pay 1 each. `odd` takes the place of one part of the fourth's report."""

    observation_space, action_space = UNIT, TWO

    def __init__(self, odd=None):
        self.odd = odd

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return ZERO, {}

    def step(self, action):
        self.age += 1
        report = [ZERO, 1.0, self.age == 5, False, {}]
        if self.odd and self.age == 4:
            report[self.odd[0]] = np.float32(self.odd[1])
        return tuple(report)


gymnasium.register("Locked-v0", lambda: Plain() if not LOCK.locked() else None)


@registered
class Census(Plain):
    """Episodes differ by seed. Each new environment notes how many its process then has."""

    alive = 0

    def __init__(self):
        Census.alive += 1
        with Path("census").open("a") as file:
            print(os.getpid(), Census.alive, file=file)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        x = self.np_random.uniform(-1, 1)
        return np.float32([x]), x + action, x > 0.6, False, {}

    def close(self):
        Census.alive -= 1


@registered
class Singleton(Plain):
    """All of a process's environments drive one clock. A `strict` one refuses to be the second."""

    clock, taken = 0, False

    def __init__(self, strict=False):
        if strict and Singleton.taken:
            raise RuntimeError("the simulator is in use")
        Singleton.taken = True

    def reset(self, *, seed=None, options=None):
        Singleton.clock = 0
        return ZERO, {}

    def step(self, action):
        Singleton.clock += 1
        return np.float32([Singleton.clock / 12]), 1.0, Singleton.clock >= 12, False, {}

    def close(self):
        Singleton.taken = False


@registered
class Dice(Plain):
    """Draws from global generators: at each step, or if `late` only for the last reward."""

    def __init__(self, late=False, with_torch=False):
        self.late, self.with_torch = late, with_torch

    def roll(self):
        total = np.random.normal() + random.random()
        if self.with_torch:
            import torch

            total += torch.rand(()).item()
        return total

    def step(self, action):
        self.age += 1
        seen = ZERO if self.late else np.float32([np.tanh(self.roll())])
        reward = self.roll() + action if self.age == 7 else 0.0
        return seen, reward, self.age == 7, False, {}


def legal(age, agent=0):
    return np.arange(3) != (age + agent) % 3


class Fines(Plain):
    """Pays 1 for a legal action, and 100 for the other."""

    action_space = THREE

    def step(self, action):
        reward = 1.0 if legal(self.age)[action] else 100.0
        return ZERO, reward, *super().step(action)[2:]


class PairOfFines(Plain):
    observation_space, action_space = spaces.Tuple([UNIT] * 2), spaces.Tuple([THREE] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return (ZERO, ZERO), {}

    def step(self, actions):
        rewards = [1.0 if legal(self.age, i)[a] else 100.0 for i, a in enumerate(actions)]
        return (ZERO, ZERO), rewards, *super().step(actions)[2:]


class Masker(gymnasium.Wrapper):
    def __init__(self, env, masks):
        super().__init__(env)
        self.action_masks = lambda: masks(env.age)


@registered
def masked(form):
    env, masks = {
        "solo": (Fines, legal),
        "listed": (PairOfFines, lambda age: [legal(age, 0), legal(age, 1)]),
        "flat": (PairOfFines, lambda age: np.concatenate([legal(age, 0), legal(age, 1)])),
    }[form]
    return gymnasium.Wrapper(Masker(env(), masks))


class Hunt(pettingzoo.ParallelEnv):
    """For six steps a wolf gets 1 and the deer 10. `twist` is what else happens."""

    def __init__(self, twist=None):
        self.twist, self.possible_agents = twist, ["wolf_0", "wolf_1", "deer_0"]

    def observation_space(self, agent):
        return UNIT

    def action_space(self, agent):
        return THREE

    def state(self):
        Path("state was called").touch()
        return np.float32([self.age, 1])

    def reset(self, seed=None, options=None):
        self.age, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, ZERO), {}

    def step(self, actions):
        rewards = {agent: 10.0 if agent == "deer_0" else 1.0 for agent in actions}
        if self.twist in ("masks", "mask_of"):
            rewards = {a: 1.0 if legal(self.age)[x] else 100.0 for a, x in actions.items()}
        self.age += 1
        dead = {a: self.twist == "bonus" and (a, self.age) == ("wolf_1", 2) for a in actions}
        self.agents = [agent for agent in actions if self.age < 6 and not dead[agent]]
        obs = dict.fromkeys(self.agents, ZERO)
        match self.twist, self.age:
            case "bonus", 6:
                rewards = {a: rewards.get(a, 0) + 100 for a in ("wolf_0", "wolf_1", "deer_0")}
            case "waits", 5:
                del obs["wolf_1"]
            case "stranger", 5:
                self.agents.append("bear")
            case "misspelt", 5:
                rewards["deer0"] = rewards.pop("deer_0")
            case "vector", 5:
                rewards["deer_0"] = np.ones(2)
            case "total", 5:
                rewards = 12.0
        return obs, rewards, dead, dict.fromkeys(actions, self.age == 6), {}


def parallel_env(twist=None):
    env = pettingzoo.utils.BaseParallelWrapper(Hunt(twist))
    if twist == "masks":
        env.action_masks = lambda: dict.fromkeys(env.agents, legal(env.age))
    if twist == "mask_of":
        env.action_masks = lambda agent: legal(env.age)
    return env


pettingzoo.register("parallel", "tests/hunt-v0", parallel_env)
