"""Scoring the actions of several masked heads.

`scores[head]` holds logits or advantages, or a continuous head's means and then its log
deviations. Masks act on scores, never on probabilities. A head with nothing legal, or an
argument that the chosen function does not use, contributes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional

from rlplat.maths.shapes import constant
from rlplat.spec import Head

# Finite, so that an empty mask gives a uniform row and 0 * log 0 gives 0, where -inf gives NaN.
ILLEGAL = -1e30
_HALF_LOG_TAU = 0.5 * math.log(math.tau)
ByHead = dict[str, Tensor]


class ActionDistribution(NamedTuple):
    heads: dict[str, Head]
    scores: ByHead
    mask: ByHead

    def greedy(self) -> ByHead:
        return {name: self._best(name, self.scores[name]) for name in self.heads}

    def log_prob(self, action: ByHead) -> Tensor:
        return self._log_prob(self._logs(), action)

    def log_prob_and_entropy(self, action: ByHead) -> tuple[Tensor, Tensor]:
        logs = self._logs()

        def entropy(name: str) -> Tensor:
            if name in logs:
                return -(logs[name].exp() * logs[name]).sum(-1)
            return (0.5 + _HALF_LOG_TAU + self.scores[name].chunk(2, dim=-1)[1]).sum(-1)

        return self._log_prob(logs, action), self._total(entropy, action)

    def best_q_value(self, value: Tensor | None) -> Tensor:
        """`q_value` of the greedy action."""
        (name, scores), *others = self.scores.items()
        if others or value is not None or name in self.mask:
            return self.q_value(self.greedy(), value)
        return scores.amax(-1)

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

    def _logs(self) -> ByHead:
        """The log-probability of every option of each discrete head."""
        return {
            name: self._legal(name, self.scores[name]).log_softmax(-1)
            for name, head in self.heads.items()
            if not head.continuous
        }

    def _log_prob(self, logs: ByHead, action: ByHead) -> Tensor:
        def term(name: str) -> Tensor:
            if name in logs:
                return _pick(logs[name], action[name])
            mean, log_std = self.scores[name].chunk(2, dim=-1)
            distance = (action[name] - mean) * (-log_std).exp()
            return (-0.5 * distance.square() - log_std - _HALF_LOG_TAU).sum(-1)

        return self._total(term, action)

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
                users = constant(np.array(head.used_by, np.int64), function)
                part = part.where((function.unsqueeze(-1) == users).any(-1), 0.0)
            terms.append(part)
        return sum(terms[1:], terms[0])


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """`tanh(mean + std * noise)`, and the log-density of each of its entries."""
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # of tanh, and never -inf
    return raw.tanh(), -0.5 * noise.square() - log_std - _HALF_LOG_TAU - log_slope


def _pick(scores: Tensor, index: Tensor) -> Tensor:
    return scores.gather(-1, index.unsqueeze(-1)).squeeze(-1)
