"""Algorithms written from the reference alone, and a task with a team of any size."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

from rlplat.algorithms.base import Algorithm, Result
from rlplat.algorithms.dqn import QLearning
from rlplat.algorithms.ppo import Ppo
from rlplat.config import AgentConfig
from rlplat.maths.shapes import masked_mean
from rlplat.networks.network import Network

SEEN = []
"""The agents in each batch that a loss was given, in preflight and in training."""


@dataclass(kw_only=True)
class BanditConfig(AgentConfig):
    baseline: float = 0.5


class Bandit(Algorithm):
    """A policy gradient on each step's own reward."""

    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.network = Network(spec, cfg, value=True)

    def prepare(self, rollout):
        return {"advantage": rollout.reward - self.network(rollout).value[:-1]}

    def forward(self, batch):
        SEEN.append(batch.valid.shape[2])
        output = self.network(batch)
        chosen = (
            output.scores["action"].log_softmax(-1).gather(-1, batch.action["action"][..., None])
        )
        losses = (output.value - batch.reward).square() - chosen[..., 0] * batch.extra["advantage"]
        return Result(masked_mean(losses, batch.valid), {})


class TeamBandit(Bandit):
    uses_state = True


class NeedsMemory(Bandit):
    def forward(self, batch):
        return Result(super().forward(batch).total + batch.hidden.mean(), {})


class PreparesOneNumber(Bandit):
    def prepare(self, rollout):
        return super().prepare(rollout) | {"mean": rollout.reward.mean()}


class TeamPpo(Ppo):
    uses_state = True

    def forward(self, batch):
        SEEN.append(batch.valid.shape[2])
        return super().forward(batch)


class TeamQ(QLearning):
    uses_state = True

    def forward(self, batch):
        SEEN.append(batch.valid.shape[2])
        return super().forward(batch)


class StateValue(Algorithm):
    """Off-policy, with a baseline of the joined observations of four agents."""

    uses_state = True

    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.network = Network(spec, cfg, value=False)
        self.baseline = nn.Linear(4 * 3, 1)

    def forward(self, batch):
        SEEN.append(batch.valid.shape[2])
        q = self.network(batch).scores["action"][:-1].gather(-1, batch.action["action"][..., None])
        errors = q[..., 0] + self.baseline(self.joint_state(batch))[:-1] - batch.reward
        return Result(masked_mean(errors.square(), batch.valid), {}, errors.detach() * batch.valid)


class OneAgentOnly(QLearning):
    def forward(self, batch):
        torch.squeeze(batch.reward, 2).t()
        return super().forward(batch)


class Choir(ParallelEnv):
    """Each agent sees three numbers, and is paid for choosing 0."""

    def __init__(self, size):
        self.possible_agents = [f"singer_{i}" for i in range(size)]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.age, self.agents = np.random.default_rng(seed), 0, self.possible_agents
        return self.observe(), {}

    def step(self, actions):
        self.age += 1
        self.agents = [] if self.age == 5 else self.agents
        reward = {agent: float(action == 0) for agent, action in actions.items()}
        ended = dict.fromkeys(actions, self.age == 5)
        return self.observe(), reward, ended, dict.fromkeys(actions, False), {}

    def observe(self):
        return {agent: self.rng.random(3, np.float32) for agent in self.possible_agents}


parallel_env = Choir
