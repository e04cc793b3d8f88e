"""Makes each learner's gradient that of all their batches together, in one all-reduce."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.gradients import Report, show_gradient
from rlplat.algorithms.groups import Group
from rlplat.devices.transfers import to_device
from rlplat.distributed.ranks import Ranks
from rlplat.spec import Trajectory


class Average(NamedTuple):
    norms: dict[str, float]
    """Of the groups that any learner has trained."""
    took_part: bool
    """Whether this learner's batch had anything in it."""
    culprit: int | None
    """The first learner whose loss or gradient was not finite."""


class Averaging:
    def __init__(self, loss: Algorithm, groups: dict[str, Group], ranks: Ranks) -> None:
        self._loss, self._groups, self._ranks = loss, groups, ranks
        sizes = [len(group.gradient) for group in groups.values()]
        sizes += [len(groups), len(groups), ranks.size]
        self._message = next(iter(groups.values())).gradient.new_zeros(sum(sizes))
        *self._sums, self._weights, self._trained, self._faults = self._message.split(sizes)

    def average(
        self, report: Report, batch: Trajectory, hooks: Callable[..., None] | None = None
    ) -> Average:
        """A loss is a mean, so each learner counts for as much as there was in its batch."""
        groups, weight = self._groups, self._loss.batch_weight(batch)
        flags = np.array([name in report.norms for name in groups])
        self._trained.copy_(to_device(flags, self._trained.device))
        torch.mul(self._trained, weight, out=self._weights)
        self._faults.zero_()
        for total, own, (name, group) in zip(
            self._sums, self._weights, groups.items(), strict=True
        ):
            if report.finite and name in report.norms:
                torch.mul(group.gradient, own, out=total)
            else:
                total.zero_()
        if not report.finite:
            self._faults[self._ranks.rank] = weight > 0  # A mean of nothing may well be NaN.
        self._ranks.sum_(self._message)

        for total, whole, group in zip(self._sums, self._weights, groups.values(), strict=True):
            torch.div(total, whole.where(whole > 0, 1.0), out=group.gradient)
        if hooks and not self._faults.any():
            for group, trained in zip(groups.values(), self._trained, strict=True):
                if trained:
                    show_gradient(group, hooks)
        squares = [group.gradient.dot(group.gradient) for group in groups.values()]
        parts = [torch.stack([weight.float(), *squares]), self._trained, self._faults]
        own_weight, *numbers = torch.cat(parts).tolist()
        found = zip(groups, numbers, numbers[len(groups) :], strict=False)
        norms = {name: math.sqrt(square) for name, square, trained in found if trained}
        culprits = [rank for rank, fault in enumerate(numbers[2 * len(groups) :]) if fault]
        culprits += [0] * (not math.isfinite(sum(norms.values())))
        return Average(norms, own_weight > 0, next(iter(culprits), None))
