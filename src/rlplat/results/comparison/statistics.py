"""The estimates of Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

Scores come as one array of seeds for each task, and every task weighs the same, however many seeds
it has. Intervals are 95% percentile bootstraps that resample the seeds of each task separately.
A resample is held as the number of times that each run was drawn. So scores are sorted once, and
memory grows with the number of runs, not with its square.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 2000
COUNTS_AT_ONCE = 2_000_000

Statistic = Callable[[list[np.ndarray]], np.ndarray]
"""From each task's counts, `[resamples, seeds]`, to `[resamples, …]`."""


class Estimate(NamedTuple):
    value: Any
    low: Any = None
    """None, like `high`, when some task has a single seed."""
    high: Any = None


def _estimate(statistic: Statistic, seeds: list[int], resamples: int) -> Estimate:
    value = statistic([np.ones((1, count)) for count in seeds])[0]
    if min(seeds) < 2:
        return Estimate(value)
    rng, batch = np.random.default_rng(0), max(1, COUNTS_AT_ONCE // sum(seeds))
    values = [
        statistic([_resampled(rng, count, min(batch, resamples - done)) for count in seeds])
        for done in range(0, resamples, batch)
    ]
    return Estimate(value, *np.percentile(np.concatenate(values), [2.5, 97.5], axis=0))


def _resampled(rng: np.random.Generator, seeds: int, resamples: int) -> np.ndarray:
    drawn = rng.integers(seeds, size=(resamples, seeds)) + seeds * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def _weights(counts: list[np.ndarray]) -> np.ndarray:
    """`[resamples, runs]`. Each task's add up to the most seeds that any task has."""
    most = max(task.shape[1] for task in counts)
    return np.concatenate([task * (most / task.shape[1]) for task in counts], axis=1)


def _cumulative(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each k from 0 to all of them, the weight of the first k runs in `order`."""
    totals = np.zeros((len(weights), len(order) + 1))
    np.cumsum(weights[:, order], axis=1, out=totals[:, 1:])
    return totals.round(9)  # Three thirds must make exactly one.


def interquartile_mean(
    tasks: Sequence[np.ndarray], resamples: int = RESAMPLES, whole_runs: bool = True
) -> Estimate:
    """The mean of the middle half of the scores, where a run counts for its share of its task.

    Args:
        tasks: Seeds are the last axis. Any axes before it, such as a curve's, are kept.
        resamples: Of the bootstrap.
        whole_runs: Whether a quarter is rounded down to whole runs, as in rliable. That is done
            only if all tasks have the same number of seeds.
    """
    scores, seeds = np.concatenate(tasks, axis=-1), [task.shape[-1] for task in tasks]
    total = max(seeds) * len(seeds)
    cut = total // 4 if whole_runs and len(set(seeds)) == 1 else total / 4
    points = scores.reshape(-1, sum(seeds))
    orders = points.argsort()

    def middle_mean(counts: list[np.ndarray]) -> np.ndarray:
        weights, means = _weights(counts), []
        for point, order in zip(points, orders, strict=True):
            inside = np.diff(_cumulative(weights, order).clip(cut, total - cut))
            means.append((inside * point[order]).sum(axis=1) / (total - 2 * cut))
        return np.stack(means, axis=1).reshape(-1, *scores.shape[:-1])

    return _estimate(middle_mean, seeds, resamples)


def probability_of_improvement(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Estimate:
    """The chance that a run of the first beats one of the second on a task. Ties count half."""

    def chance(counts: list[np.ndarray]) -> np.ndarray:
        chances = []
        for task, (ours, theirs) in enumerate(zip(first, second, strict=True)):
            order = theirs.argsort()
            among_worst = _cumulative(counts[len(first) + task], order)
            beaten = among_worst[:, theirs[order].searchsorted(ours, "left")]
            beaten_or_tied = among_worst[:, theirs[order].searchsorted(ours, "right")]
            wins = (counts[task] * (beaten + beaten_or_tied) / 2).sum(axis=1)
            chances.append(wins / (len(ours) * len(theirs)))
        return np.asarray(np.mean(chances, axis=0))

    return _estimate(chance, [len(task) for task in (*first, *second)], RESAMPLES)


def performance_profile(
    tasks: Sequence[np.ndarray], thresholds: np.ndarray, resamples: int = RESAMPLES
) -> Estimate:
    """For each threshold, the fraction of runs that score above it, averaged over tasks."""
    scores = np.concatenate(tasks)
    order = scores.argsort()
    above = len(scores) - scores[order].searchsorted(thresholds, "right")

    def fraction(counts: list[np.ndarray]) -> np.ndarray:
        among_best = _cumulative(_weights(counts), order[::-1])
        return among_best[:, above] / among_best[:, -1:]

    return _estimate(fraction, [len(task) for task in tasks], resamples)
