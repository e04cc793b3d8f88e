"""Games of two, in which `scout` terminates at its first step and is paid 10 when `base` ends."""

import dataclasses

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.game import Game, Outcome
from rlplat.envs.spaces import describe_spaces

AGENTS = ("scout", "base")
AGE, TWO = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
LENGTH = 5


def spec():
    return describe_spaces(dict.fromkeys(AGENTS, (AGE, TWO)), masked=False, multi_agent=True)


class Spaces:
    metadata, possible_agents = {"name": "leavers"}, AGENTS

    def observation_space(self, agent):
        return AGE

    def action_space(self, agent):
        return TWO


class Together(Spaces, ParallelEnv):
    """With `shared`, `base` gets the 10 too."""

    def __init__(self, length=LENGTH, shared=False):
        self.length, self.shared = length, shared

    def reset(self, seed=None, options=None):
        self.state, self.agents = 0, list(AGENTS)  # Its `state` is plain data.
        return dict.fromkeys(AGENTS, np.float32([0])), {}

    def step(self, actions):
        self.state += 1
        over = self.state == self.length
        ended = {agent: over or agent == "scout" for agent in actions}
        self.agents = [] if over else ["base"]
        rewards = {"scout": 10.0 * over, "base": 10.0 * (over and self.shared)}
        obs = dict.fromkeys(actions, np.float32([self.state]))
        return obs, rewards, ended, dict.fromkeys(actions, False), {}


class Overseen(BaseParallelWrapper):
    def state(self):
        return np.float32([self.env.state, 7])


class Batched(BatchedGame):
    def describe(self):
        self.age = np.zeros(self.size, np.float32)
        return spec()

    def seen(self):
        return self.age[:, None, None].repeat(2, 1)

    def reset(self, which, seeds):
        self.age = np.where(which, np.float32(0), getattr(self, "age", np.float32(0)))
        return Batch(self.seen())

    def step(self, which, actions):
        self.age = self.age + 1
        over = self.age == LENGTH
        reward, ended = np.stack([10.0 * over, 0 * over], 1), np.stack([over | True, over], 1)
        return Batch(self.seen(), reward, ended)


class InTurns(Game):
    def __init__(self, cfg, purpose):
        pass

    def describe(self):
        return dataclasses.replace(spec(), turn_based=True, teams=((0,), (1,)))

    def reset(self, seed):
        self.age = 0
        return Outcome(["scout"], {"scout": np.float32([0])}, {})

    def step(self, actions):
        self.age += 1
        obs = dict.fromkeys(AGENTS, np.float32([self.age]))
        if self.age == LENGTH:
            return Outcome([], obs, {}, {"scout": 10.0})
        return Outcome(["base"], obs, {}, {}, {"scout": False} if self.age == 1 else {})


class Tally(Spaces, AECEnv):
    """Each of eight moves, from the `first_paid` on, pays its mover 1. `slip` breaks a rule."""

    def __init__(self, slip=None, first_paid=1):
        self.slip, self.first_paid = slip, first_paid

    def observe(self, agent):
        return np.float32([self.moves])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(AGENTS), "scout", 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(AGENTS, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in AGENTS}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.moves += 1
        if self.slip != "never cleared":
            self._cumulative_rewards[mover] = 0
        self.rewards = {a: float(a == mover and self.moves >= self.first_paid) for a in AGENTS}
        for _ in range({"never added": 0, "added twice": 2}.get(self.slip, 1)):
            self._accumulate_rewards()
        self.terminations = dict.fromkeys(AGENTS, self.moves == 8)
        self.agent_selection = AGENTS[self.moves % 2]


def env(turns=False, **kwargs):
    return (Tally if turns else Together)(**kwargs)
