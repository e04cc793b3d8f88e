"""Exploit and explore: who takes whose state, and how the copied values move."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from pydantic import Field

from rlplat.config.types import Count, Fraction, PositiveCount, Settings
from rlplat.sweeps.grid import MAX_JOBS
from rlplat.sweeps.pbt.history import Round, Values


@dataclass(kw_only=True)
class PbtConfig(Settings):
    population: Annotated[PositiveCount, Field(ge=2, le=MAX_JOBS)]
    every: PositiveCount
    replace: Annotated[Fraction, Field(le=0.5)]
    perturb: Fraction
    resample: Fraction
    seed: Count


def choose_parents(ended: Round, replace: float, rng: np.random.Generator) -> list[int]:
    """Truncation selection. One that failed is always replaced, and no one by an equal."""
    scores: list[Any] = [member.score for member in ended.members]
    ranking, size = ended.ranking(), len(scores)
    count = max(replace > 0, int(size * replace + 1e-9))
    best = ranking[: max(1, count)]
    failed = [number for number in range(size) if scores[number] is None]
    parents = list(range(size))
    for number in [*failed, *ranking[size - count :]]:
        if better := [x for x in best if number in failed or scores[x] > scores[number]]:
            parents[number] = int(rng.choice(better))
    return parents


def perturbed(
    values: Values, space: dict[str, BaseDistribution], cfg: PbtConfig, rng: np.random.Generator
) -> Values:
    return {name: _moved(values[name], kind, cfg, rng) for name, kind in space.items()}


def _moved(value: float, kind: Any, cfg: PbtConfig, rng: np.random.Generator) -> float:
    """At an end of its range a value moves inwards, or the copy would only repeat its parent."""
    afresh = rng.random() < cfg.resample
    if isinstance(kind, CategoricalDistribution):
        choices = sorted({float(str(choice)) for choice in kind.choices})
        place = int(np.abs(np.subtract(choices, value)).argmin())
        near = [x for n, x in enumerate(choices) if abs(n - place) == (cfg.perturb > 0)]
        return float(rng.choice(choices if afresh or not near else near))
    forth, back = (math.log, math.exp) if kind.log else (float, float)
    low, high = forth(kind.low), forth(kind.high)
    sign = 1 if value <= kind.low else -1 if value >= kind.high else int(rng.choice((-1, 1)))
    if afresh:
        moved = back(rng.uniform(low, high))
    elif cfg.perturb:
        moved = back(forth(value) + sign * cfg.perturb * (high - low))
    else:
        return value
    if isinstance(kind, IntDistribution):
        moved = kind.low + kind.step * round((moved - kind.low) / kind.step)
        moved += sign * kind.step * (moved == value and not afresh)
    return float(min(max(moved, kind.low), kind.high))
