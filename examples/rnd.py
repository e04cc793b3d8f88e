"""PPO with a bonus for novelty: Burda et al. (2019), "Random Network Distillation".

A predictor, with an optimiser of its own, learns to match a fixed random network. Where it still
fails, the agent has seldom been.
"""

from dataclasses import dataclass, replace

import torch

from rlplat.algorithms.base import NEXT, WeightGroup
from rlplat.algorithms.ppo import Ppo, PpoConfig
from rlplat.config.types import NonNegative, Positive
from rlplat.maths.shapes import masked_mean
from rlplat.networks.network import Torso
from rlplat.networks.normaliser import Normaliser


@dataclass(kw_only=True)
class RndConfig(PpoConfig):
    bonus: NonNegative
    predictor_lr: Positive


class Rnd(Ppo):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.random = Torso(spec, cfg.network, normalise=True).requires_grad_(False)
        self.predictor = Torso(spec, cfg.network, normalise=True)
        self.usual_error = Normaliser(())

    def weight_groups(self):
        own = WeightGroup(self.predictor, lr="predictor_lr", optimizer=torch.optim.RMSprop)
        return super().weight_groups() | {"predictor": own}

    def error(self, batch):
        return (self.predictor.features(batch) - self.random.features(batch)).square().mean(-1)

    @torch.no_grad()
    def prepare(self, rollout):
        novelty = self.error(rollout)[NEXT]
        self.usual_error.update(novelty[rollout.valid])
        bonus = self.cfg.bonus * self.usual_error.rescale(novelty)
        self.log("train/bonus", masked_mean(bonus, rollout.valid))
        return super().prepare(replace(rollout, reward=rollout.reward + bonus))

    def named_losses(self, batch):
        predictor = masked_mean(self.error(batch), batch.alive)
        return super().named_losses(batch) | {"predictor": predictor}
