"""VDN, QMIX and IQL: recurrent Q-learning from replayed sequences or episodes."""

from __future__ import annotations

from rlplat.algorithms.base import Algorithm
from rlplat.config import TeamQConfig
from rlplat.data.batches import Groups
from rlplat.data.samplers import Episodes, Sampler, Sequences
from rlplat.modules.off_policy import OffPolicyModule
from rlplat.spec import Layout

TYPICAL_EPISODE = 100
"""Steps. Only for the memory plan, which is made before any episode has been seen."""


class TeamQModule(OffPolicyModule):
    agent: TeamQConfig

    @classmethod
    def batch_shape(cls, agent: TeamQConfig, loss: Algorithm) -> tuple[int, int, int]:
        steps = TYPICAL_EPISODE if agent.replay == "episodes" else agent.burn_in + agent.window
        return steps + 1, agent.batch_size, 1 if agent.mixer == "none" else loss.spec.team_size

    @classmethod
    def stored(cls, agent: TeamQConfig, loss: Algorithm) -> Layout:
        layout = super().stored(agent, loss)
        if agent.replay == "episodes":
            layout.pop("hidden", None)  # An episode starts from no memory.
        return layout

    def build_sampler(self) -> Sampler:
        agent = self.agent
        groups = Groups.of(self.spec, teams=agent.mixer != "none")
        if agent.replay == "episodes":
            return Episodes(self.replay, groups, self.rng)
        return Sequences(self.replay, groups, self.rng, agent.window, agent.burn_in)
