"""PPO with a KL penalty in place of the clip."""

from dataclasses import dataclass

import torch

from rlplat.algorithms.base import Result
from rlplat.algorithms.ppo import Ppo, PpoConfig
from rlplat.maths.shapes import masked_mean


@dataclass(kw_only=True)
class KlPenaltyConfig(PpoConfig):
    kl_coef: float


class KlPenalty(Ppo):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.register_buffer("steps_observed", torch.zeros((), dtype=torch.int64))

    def prepare(self, rollout):
        fixed = super().prepare(rollout)
        return fixed | {"squashed": fixed["advantage"].tanh()}

    def forward(self, batch):
        fixed, valid = batch.extra or self.prepare(batch), batch.valid
        log_prob, entropy, values = self.evaluate(batch)
        log_ratio = (log_prob - fixed["old_log_prob"]).where(valid, 0.0)
        total, metrics, errors = self.combine(
            gain=log_ratio.exp() * fixed["squashed"],
            value=values[: len(valid)],
            target=fixed["target"],
            entropy=entropy,
            valid=valid,
        )
        kl = masked_mean(log_ratio.exp() - 1 - log_ratio, valid)
        return Result(total + self.cfg.kl_coef * kl, metrics | {"kl": kl.detach()}, errors)

    def observe(self, rollout):
        super().observe(rollout)
        self.steps_observed += rollout.valid.sum()
