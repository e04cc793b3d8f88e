"""DQN with a Polyak-averaged target, and a penalty on large Q-values."""

from dataclasses import dataclass

import torch

from rlplat.algorithms.base import Result
from rlplat.algorithms.dqn import DqnConfig, QLearning
from rlplat.config.types import Fraction, NonNegative
from rlplat.maths.shapes import masked_mean


@dataclass(kw_only=True)
class SoftTargetConfig(DqnConfig):
    tau: Fraction
    size_coef: NonNegative


class SoftTarget(QLearning):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.register_buffer("blends", torch.zeros((), dtype=torch.int64))

    def forward(self, batch):
        total, metrics, errors = super().forward(batch)
        scores = self.network(batch).scores["action"][:-1]
        size = masked_mean(scores.square().mean(-1), batch.valid)
        return Result(total + self.cfg.size_coef * size, metrics | {"size": size.detach()}, errors)

    @torch.no_grad()
    def update_target(self):
        for slow, fast in zip(self.target.parameters(), self.network.parameters(), strict=True):
            slow.lerp_(fast, self.cfg.tau)
        self.blends += 1
