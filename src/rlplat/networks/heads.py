"""From features to the scores of one action head."""

import math

import torch
from torch import Tensor, nn

from rlplat.networks.encoders import EMBEDDING
from rlplat.spec import EnvSpec, Head

LOG_STD_RANGE = (-5.0, 2.0)


class ChoiceHead(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, features: Tensor, embeddings: dict[str, Tensor]) -> Tensor:
        scores: Tensor = self.linear(features)
        return scores


class GaussianHead(ChoiceHead):
    """Means, then log deviations that do not depend on the observation."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__(inputs, size)
        self.log_std = nn.Parameter(torch.zeros(size))

    def forward(self, features: Tensor, embeddings: dict[str, Tensor]) -> Tensor:
        mean = self.linear(features)
        return torch.cat([mean, self.log_std.clamp(*LOG_STD_RANGE).expand_as(mean)], -1)


class PointerHead(ChoiceHead):
    """Scores each pixel or set member by its own embedding; on a screen, a 1×1 convolution.

    Options past the last of them, such as "none", are scored from the features alone.
    """

    def __init__(self, inputs: int, target: str, others: int) -> None:
        super().__init__(inputs, EMBEDDING + others)
        self.target = target

    def forward(self, features: Tensor, embeddings: dict[str, Tensor]) -> Tensor:
        both = self.linear(features)
        query, others = both[:, :EMBEDDING], both[:, EMBEDDING:]
        return torch.cat([(embeddings[self.target].float() * query[:, None]).sum(-1), others], -1)


def build_head(spec: EnvSpec, head: Head, inputs: int) -> ChoiceHead:
    if head.continuous:
        return GaussianHead(inputs, head.size)
    if head.points_at is None:
        return ChoiceHead(inputs, head.size)
    field = spec.obs[head.points_at]
    options = field.shape[0] if field.kind == "set" else math.prod(field.shape[1:])
    return PointerHead(inputs, head.points_at, head.size - options)
