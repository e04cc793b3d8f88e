"""Choosing among, and scoring, the actions of several masked heads.

`scores[head]` holds logits or advantages, or a continuous head's means and then its log
deviations. Masks act on scores, never on probabilities. A head with nothing legal, or an
argument that the chosen function does not use, contributes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlplat.spec import Head

# Finite, so that an empty mask gives a uniform row and 0 * log 0 gives 0, where -inf gives NaN.
ILLEGAL = -1e30
_HALF_LOG_TAU = 0.5 * math.log(math.tau)
ByHead = dict[str, Tensor]


class Choices(NamedTuple):
    heads: dict[str, Head]
    scores: ByHead
    mask: ByHead

    def greedy(self) -> ByHead:
        return {name: self._best(name, self.scores[name]) for name in self.heads}

    def sample(self, rng: np.random.Generator) -> ByHead:
        action = {}
        for name, head in self.heads.items():
            scores = self.scores[name]
            if head.continuous:
                mean, log_std = scores.chunk(2, dim=-1)
                noise = torch.from_numpy(rng.standard_normal(mean.shape, np.float32))
                action[name] = (mean + log_std.exp() * noise).nan_to_num()
            else:
                action[name] = self._best(
                    name, scores + torch.from_numpy(rng.gumbel(size=scores.shape))
                )
        return action

    def uniform(self, rng: np.random.Generator) -> ByHead:
        """Any legal option of each discrete head, with equal chances."""
        return {
            name: self._best(name, torch.from_numpy(rng.random(scores.shape)))
            for name, scores in self.scores.items()
        }

    def log_prob_and_entropy(self, action: ByHead) -> tuple[Tensor, Tensor]:
        log_probs, entropies = {}, {}
        for name, head in self.heads.items():
            if head.continuous:
                mean, log_std = self.scores[name].chunk(2, dim=-1)
                distance = (action[name] - mean) * (-log_std).exp()
                log_probs[name] = (-0.5 * distance.square() - log_std - _HALF_LOG_TAU).sum(-1)
                entropies[name] = (0.5 + _HALF_LOG_TAU + log_std).sum(-1)
            else:
                logs = self._legal(name, self.scores[name]).log_softmax(-1)
                log_probs[name] = _pick(logs, action[name])
                entropies[name] = -(logs.exp() * logs).sum(-1)
        return self._total(log_probs.__getitem__, action), self._total(
            entropies.__getitem__, action
        )

    def q_value(self, action: ByHead, value: Tensor | None) -> Tensor:
        """The sum over heads; with a `value`, in the dueling form of Wang et al. (2016)."""

        def advantage(name: str) -> Tensor:
            scores = self.scores[name]
            chosen = _pick(scores, action[name])
            if self.heads[name].argument_of:
                # The best argument adds 0, so each head's own argmax is also the best overall.
                return chosen - self._legal(name, scores).amax(-1)
            if value is None:
                return chosen
            if name not in self.mask:
                return chosen - scores.mean(-1)
            legal = self.mask[name]
            return chosen - scores.where(legal, 0.0).sum(-1) / legal.sum(-1).clamp(min=1)

        total = self._total(advantage, action)
        return total if value is None else value + total

    def _legal(self, name: str, scores: Tensor) -> Tensor:
        if name not in self.mask:
            return scores
        return scores.clamp(min=ILLEGAL / 2).where(self.mask[name], ILLEGAL)

    def _best(self, name: str, scores: Tensor) -> Tensor:
        if self.heads[name].continuous:
            return scores[..., : self.heads[name].size]
        return self._legal(name, scores).argmax(-1)

    def _total(self, term: Callable[[str], Tensor], action: ByHead) -> Tensor:
        terms = []
        for name, head in self.heads.items():
            part = term(name)
            if name in self.mask:
                part = part.where(self.mask[name].any(-1), 0.0)
            if head.argument_of:
                function = action[head.argument_of]
                part = part.where(torch.isin(function, function.new_tensor(head.used_by)), 0.0)
            terms.append(part)
        return sum(terms[1:], terms[0])


def _pick(scores: Tensor, index: Tensor) -> Tensor:
    return scores.gather(-1, index.unsqueeze(-1)).squeeze(-1)
