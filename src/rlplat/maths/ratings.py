"""Elo ratings, as the Bradley-Terry model that best explains a table of results."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

MEAN = 1000.0
ELO_PER_LOGIT = 400 / math.log(10)
RESAMPLES = 1000
MOST_NEWTON_STEPS = 200


class Ratings(NamedTuple):
    elo: np.ndarray
    low: np.ndarray
    high: np.ndarray
    ahead: np.ndarray
    """`[P, P]`: the share of resamples in which the row's player is rated above the column's."""


def elo(wins: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Both are `[P, P]`: the games that the row's player won against the column's, and drew.

    A draw is half a win. Each player is also given one drawn game, shared among its opponents, so
    that an unbeaten one has a finite rating.
    """
    return _on_elo_scale(_fit(wins + draws / 2 + _prior(len(wins))))


def ratings(
    wins: np.ndarray, draws: np.ndarray, rng: np.random.Generator, resamples: int = RESAMPLES
) -> Ratings:
    """`elo`, with 95% intervals from Rubin's Bayesian bootstrap of each pair's games.

    The prior is resampled with the games. A plain bootstrap would call 10 wins in 10 certain.
    """
    prior, shape = _prior(len(wins)), (resamples, *wins.shape)
    won, drawn = rng.gamma(wins + prior, size=shape), np.triu(rng.gamma(draws, size=shape), 1)
    points = won + (drawn + drawn.swapaxes(1, 2)) / 2 + prior / 1000  # A weight may round to 0.
    games = wins + wins.T + draws + 2 * prior
    points *= games / (points + points.swapaxes(1, 2) + np.eye(len(wins)))
    samples, best = _on_elo_scale(_fit(points)), elo(wins, draws)
    low, high = np.percentile(samples, [2.5, 97.5], axis=0)
    ahead = (samples[:, :, None] > samples[:, None, :]).mean(0)
    return Ratings(best, np.minimum(low, best), np.maximum(high, best), ahead)


def _prior(players: int) -> np.ndarray:
    return (1 - np.eye(players)) / (2 * (players - 1))


def _on_elo_scale(strength: np.ndarray) -> np.ndarray:
    return MEAN + ELO_PER_LOGIT * strength


def _fit(points: np.ndarray) -> np.ndarray:
    """The logits, with mean 0, under which `points` `[…, P, P]` are most likely."""
    players, games = points.shape[-1], points + points.swapaxes(-1, -2)
    strength = np.zeros(points.shape[:-1])
    for _ in range(MOST_NEWTON_STEPS):
        odds = np.exp(strength)
        expected = odds[..., :, None] / (odds[..., :, None] + odds[..., None, :])
        gradient = (points - games * expected).sum(-1, keepdims=True)
        weight = games * expected * expected.swapaxes(-1, -2)
        # Only differences are determined. The constant holds the mean where it is.
        curvature = np.eye(players) * weight.sum(-1, keepdims=True) - weight + 1 / players
        step = np.linalg.solve(curvature, gradient)[..., 0]
        reach = np.ptp(step, axis=-1, keepdims=True) + 1e-12
        strength += step * np.log1p(reach) / reach  # So damped, a step never loses likelihood.
        if reach.max() < 1e-6:
            break
    return strength
