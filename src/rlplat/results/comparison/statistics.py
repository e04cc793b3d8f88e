"""The estimates of Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

Scores come as one array of seeds for each task. Intervals are 95% percentile bootstraps that
resample the seeds of each task separately.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: Any
    low: Any = None
    """None, like `high`, when some task has a single seed."""
    high: Any = None


def _estimate(
    statistic: Callable[..., Any], samples: Sequence[np.ndarray], resamples: int
) -> Estimate:
    value = statistic(*samples, axis=-1)
    if min(sample.shape[-1] for sample in samples) < 2:
        return Estimate(value)
    interval = stats.bootstrap(
        samples,
        statistic,
        n_resamples=resamples,
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value, interval.low, interval.high)


def _iqm(*tasks: np.ndarray, axis: int) -> Any:
    return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)


def interquartile_mean(tasks: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Estimate:
    """Seeds are the last axis. Any axes before it, such as a curve's, are kept."""
    return _estimate(_iqm, tasks, resamples)


def probability_of_improvement(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Estimate:
    """The chance that a run of the first beats one of the second on a task. Ties count half."""

    def chance(*samples: np.ndarray, axis: int) -> Any:
        pairs = zip(samples[: len(first)], samples[len(first) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean((-2, -1)) for a, b in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    return _estimate(chance, [*first, *second], RESAMPLES)


def performance_profile(
    tasks: Sequence[np.ndarray], thresholds: np.ndarray, resamples: int = RESAMPLES
) -> Estimate:
    """For each threshold, the fraction of runs that score above it. Every task weighs the same."""

    def fraction(*above: np.ndarray, axis: int) -> Any:
        return np.mean([task.mean(axis) for task in above], axis=0)

    return _estimate(fraction, [1.0 * (task > thresholds[:, None]) for task in tasks], resamples)
