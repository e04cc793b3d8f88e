"""The first half of an update, done eagerly: each named loss, and its group's gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm, Result, results_of, summed
from rlplat.algorithms.flat import gradient_pieces
from rlplat.algorithms.groups import Group
from rlplat.errors import RunFailed
from rlplat.spec import Trajectory


class Report(NamedTuple):
    """What an update came to. Totals and norms are by group, for those that it trained."""

    result: Result
    totals: dict[str, float]
    norms: dict[str, float]
    metrics: dict[str, float]
    stepped: bool = False
    """If not, each gradient is in its group, unclipped."""

    @property
    def finite(self) -> bool:
        return math.isfinite(sum(self.totals.values()) + sum(self.norms.values()))


def losses_for(loss: Algorithm, groups: dict[str, Group], batch: Trajectory) -> dict[str, Result]:
    results = results_of(loss, batch)
    if not results or not results.keys() <= groups.keys():
        raise RunFailed(
            f"named_losses gives {list(results)}, and weight_groups has {list(groups)}.\n"
            "Give at least one loss, each under the name of its group."
        )
    return results


def differentiate(
    loss: Algorithm,
    groups: dict[str, Group],
    batch: Trajectory,
    hooks: Callable[..., None] | None = None,
    final: bool = True,
) -> Report:
    """Gradients are not `final` if other learners' are still to be averaged in."""
    results = losses_for(loss, groups, batch)
    for left, (name, result) in enumerate(results.items(), 1 - len(results)):
        group = groups[name]
        if hooks:
            hooks("on_before_backward", result.total)
        pieces = gradient_pieces(result.total, group.parameters, keep_graph=bool(left))
        group.reached = bool(pieces)
        torch.cat(pieces, out=group.gradient) if pieces else group.gradient.zero_()
        if hooks and final:
            show_gradient(group, hooks)
    whole = summed(results)
    totals = [result.total for result in results.values()]
    squares = [groups[name].gradient.dot(groups[name].gradient) for name in results]
    numbers, errors = _read_back([*totals, *squares, *whole.metrics.values()], whole.errors)
    return Report(
        whole if errors is whole.errors else whole._replace(errors=errors),
        dict(zip(results, numbers, strict=False)),
        dict(zip(results, map(math.sqrt, numbers[len(results) :]), strict=False)),
        dict(zip(whole.metrics, numbers[2 * len(results) :], strict=True)),
    )


def show_gradient(group: Group, hooks: Callable[..., None]) -> None:
    with group.exposed():
        hooks("on_after_backward")
        for optimizer in group.optimizers:
            hooks("on_before_optimizer_step", optimizer)


def _read_back(values: list[Any], errors: Tensor | None) -> tuple[list[Any], Tensor | None]:
    """Scalars as numbers, and the errors on the CPU, for one wait for the device in all."""
    if not values[0].is_cpu:
        scalars = [x.detach().reshape(1).float() for x in values if isinstance(x, Tensor)]
        pieces = scalars if errors is None else [*scalars, errors.detach().reshape(-1).float()]
        read = torch.cat([x.to(values[0].device, non_blocking=True) for x in pieces]).cpu()
        fetched = iter(read[: len(scalars)])
        values = [next(fetched) if isinstance(x, Tensor) else x for x in values]
        errors = None if errors is None else read[len(scalars) :].view(errors.shape)
    return [x.item() if isinstance(x, Tensor) else x for x in values], errors
