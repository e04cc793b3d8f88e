"""PPO with a Beta distribution, which never leaves the action's bounds (Chou et al., 2017)."""

import math

import torch
from torch import nn

from rlplat.algorithms.ppo import Ppo
from rlplat.maths.distributions import Distribution

EDGE = 1e-6


class Beta(Distribution):
    """Stretched from (0, 1) to (-1, 1). Both of its parameters are above 1, so it has one mode."""

    def __init__(self, scores, size):
        super().__init__(scores, size)
        self.a, self.b = (1 + EDGE + nn.functional.softplus(scores)).chunk(2, -1)

    def unit(self):
        return torch.distributions.Beta(self.a, self.b, validate_args=False)

    def mode(self):
        return 2 * (self.a - 1) / (self.a + self.b - 2) - 1

    def sample(self):
        return 2 * self.unit().sample() - 1

    def log_prob(self, action):
        inside = ((action + 1) / 2).clamp(EDGE, 1 - EDGE)
        return (self.unit().log_prob(inside) - math.log(2)).sum(-1)

    def entropy(self):
        return (self.unit().entropy() + math.log(2)).sum(-1)


class BetaHead(nn.Linear):
    distribution = Beta

    def forward(self, features, embeddings):
        return super().forward(features)


class BetaPpo(Ppo):
    def build_head(self, spec, head, width):
        if head.continuous:
            return BetaHead(width, 2 * head.size)
        return super().build_head(spec, head, width)
