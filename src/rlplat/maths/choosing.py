"""Choosing actions from scores, in NumPy on the host. Scores and masks are as in `actions`.

Here a call costs less than in PyTorch, and a bad index is an error, not a device assertion.
"""

from __future__ import annotations

import numpy as np

from rlplat.spec import Arrays, Head

LOWEST = np.finfo(np.float32).min


def greedy(heads: dict[str, Head], scores: Arrays, masks: Arrays) -> Arrays:
    return {
        name: scores[name][:, : head.size]
        if head.continuous
        else _best(scores[name], masks.get(name))
        for name, head in heads.items()
    }


def sample(
    heads: dict[str, Head], scores: Arrays, masks: Arrays, rng: np.random.Generator
) -> Arrays:
    """From the softmax over legal options, by the Gumbel-max trick, or from the Gaussian."""
    action = {}
    for name, head in heads.items():
        if head.continuous:
            mean, log_std = scores[name][:, : head.size], scores[name][:, head.size :]
            if log_std.shape != mean.shape:
                raise ValueError(f"{name} has no log deviations to sample with: override explore")
            noise = rng.standard_normal(mean.shape, np.float32)
            action[name] = np.nan_to_num(mean + np.exp(log_std) * noise)
        else:
            action[name] = _best(
                scores[name] + rng.gumbel(size=scores[name].shape), masks.get(name)
            )
    return action


def uniform(heads: dict[str, Head], rows: int, masks: Arrays, rng: np.random.Generator) -> Arrays:
    """Any legal option of each head, or any numbers in [-1, 1], with equal chances."""
    return {
        name: 2 * rng.random((rows, head.size)) - 1
        if head.continuous
        else _best(rng.random((rows, head.size)), masks.get(name))
        for name, head in heads.items()
    }


def explore(
    heads: dict[str, Head],
    scores: Arrays,
    masks: Arrays,
    epsilon: float | None,
    rng: np.random.Generator,
) -> Arrays:
    """ε-greedy, or with no ε a sample."""
    if epsilon is None:
        return sample(heads, scores, masks, rng)
    action, rows = greedy(heads, scores, masks), len(next(iter(scores.values())))
    if epsilon and min((draws := rng.random(rows)).tolist(), default=1) < epsilon:
        exploring = draws < epsilon
        for name, anything in uniform(heads, rows, masks, rng).items():
            action[name][exploring] = anything[exploring]
    return action


def _best(scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Even a legal score that is NaN or minus infinity beats every illegal one."""
    legal = scores if mask is None else np.where(mask, np.fmax(scores, LOWEST), -np.inf)
    return legal.argmax(-1)
