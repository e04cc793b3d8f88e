"""Mnih et al. (2015), "Human-level control through deep reinforcement learning"."""

from __future__ import annotations

from rlplat.algorithms.base import Algorithm
from rlplat.config import DqnConfig
from rlplat.data.batches import Groups
from rlplat.data.priorities import Prioritised
from rlplat.data.samplers import Sampler, Sequences, Transitions
from rlplat.modules.off_policy import OffPolicyModule


class DqnModule(OffPolicyModule):
    agent: DqnConfig

    @classmethod
    def batch_shape(cls, agent: DqnConfig, loss: Algorithm) -> tuple[int, int, int]:
        if not agent.recurrent:
            return 2, agent.batch_size, 1
        return agent.burn_in + agent.window + 1, max(1, agent.batch_size // agent.window), 1

    def build_sampler(self) -> Sampler:
        agent, common = self.agent, (self.replay, Groups.of(self.spec, teams=False), self.rng)
        if agent.recurrent:
            sampler = Sequences(*common, agent.window, agent.burn_in)
        else:
            sampler = Transitions(*common, agent.window, agent.gamma)
        if agent.prioritised:
            return Prioritised(sampler, agent.priority_alpha, agent.priority_beta)
        return sampler
