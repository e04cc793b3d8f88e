"""REINFORCE against a running mean of the return: a schema, a loss and a module of its own."""

from dataclasses import dataclass

import torch

from rlplat.algorithms.actor_critic import ActorCritic, PolicyGradientConfig
from rlplat.envs.vector import frame_layout
from rlplat.experience.actor import row_layout
from rlplat.experience.batches import as_trajectory
from rlplat.modules.base import Needs
from rlplat.modules.synchronous import SynchronousModule
from rlplat.spec import allocate, size_of


@dataclass(kw_only=True)
class ReinforceConfig(PolicyGradientConfig):
    baseline_rate: float


def returns_of(batch, gamma):
    returns, later = torch.zeros_like(batch.reward), 0.0
    for t in reversed(range(len(returns))):
        later = returns[t] = (batch.reward[t] + gamma * later) * batch.valid[t]
    return returns


class Reinforce(ActorCritic):
    def forward(self, batch):
        log_prob, entropy, values = self.evaluate(batch)
        returns = returns_of(batch, self.cfg.gamma)
        gain = log_prob * (returns - batch.extra.get("baseline", 0.0))
        return self.combine(gain, values[:-1], returns, entropy, batch.valid)


def layout_of(cfg, loss):
    return row_layout(loss.network, cfg.agent.unroll_length + 1, cfg.agent.num_envs)


class ReinforceModule(SynchronousModule):
    @classmethod
    def needs(cls, cfg, loss):
        agent = cfg.agent
        return Needs(
            batch_rows=(agent.unroll_length + 1) * agent.num_envs * len(loss.spec.agents),
            shared=frame_layout(loss.spec, agent.num_envs),
            rollout=size_of(layout_of(cfg, loss)),
        )

    def start(self):
        super().start()
        self.rows, self.baseline = allocate(layout_of(self.cfg, self.loss)), 0.0

    def cycle(self):
        agent = self.cfg.agent
        self.collector.unroll(self.rows)
        batch = as_trajectory(self.rows, self.place)
        batch.extra["baseline"] = torch.full_like(batch.reward, self.baseline)
        if self.optimiser.update(batch, self.tally.steps):
            mean = returns_of(batch, agent.gamma)[batch.valid].mean().item()
            self.baseline += agent.baseline_rate * (mean - self.baseline)
            self.tally.measure("train/baseline", self.baseline)

    def save_progress(self, replay_folder):
        return super().save_progress(replay_folder) | {"baseline": self.baseline}

    def load_progress(self, saved, replay_folder):
        super().load_progress(saved, replay_folder)
        self.baseline = saved["baseline"]
