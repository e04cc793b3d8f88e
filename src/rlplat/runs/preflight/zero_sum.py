"""Finds the games in which self-play always scores the same, and gives them an opponent."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Generator

import numpy as np

from rlplat.config import Config
from rlplat.config.validation import evaluation_env
from rlplat.envs.probing import on_trial
from rlplat.envs.source import EnvSource
from rlplat.envs.teams import sides_of
from rlplat.experience.actor import Actor
from rlplat.experience.collector import Collector
from rlplat.experience.contestants import Uniform
from rlplat.modules.opponents import RANDOM
from rlplat.system.seeding import global_generators
from rlplat.tally import Tally

log = logging.getLogger(__name__)

METRICS = ("return", "team_return", "win_rate")
"""Those that say nothing of a policy which plays both sides."""
MOST_STEPS = 1_000
MOST_TURNS = 10_000
MOST_GAMES = 40
ENOUGH_AT_ZERO = 3
ENOUGH_AT_A_CONSTANT = 12
"""Games with a winner. Sums that are not zero agree more easily by chance."""


def choose_opponent(cfg: Config, source: EnvSource) -> None:
    """Resolves `eval.opponent` to `random`, for self-play in a game of constant sum."""
    undecided = cfg.eval.opponent is None and cfg.opponent.kind == "none"
    if not undecided or cfg.eval.metric not in METRICS or len(sides_of(source.spec)) < 2:
        return
    if _is_constant_sum(cfg, source.for_evaluation(evaluation_env(cfg)).without_state()):
        cfg.eval.opponent = RANDOM
        log.info(
            "What one side of this game wins the others lose, so self-play would always score the "
            "same.\nThe run is evaluated against random play. eval.opponent names another."
        )


def _is_constant_sum(cfg: Config, source: EnvSource) -> bool:
    """Whether random games all have one sum, over agents or over sides, and some have a winner."""
    sides, sums, results, decided = list(sides_of(source.spec).values()), [], set(), 0
    with on_trial(source.cfg), contextlib.closing(_random_games(cfg, source)) as games:
        for returns in games:
            if returns is None:
                return False
            by_side = np.array([returns[slots].mean() for slots in sides])
            sums.append((returns.sum(), by_side.sum()))
            tolerance = 1e-5 * np.abs(returns).max(initial=1)
            constant = np.ptp(sums, axis=0) <= tolerance
            if not constant.any():
                return False
            at_zero = bool((constant & (np.abs(sums[0]) <= tolerance)).any())
            decided += np.ptp(by_side) > tolerance
            results.add(tuple(by_side))
            if at_zero and decided >= ENOUGH_AT_ZERO:
                return True
            # Partners whose fixed wages differ have one sum too, and always the same result.
            if decided >= ENOUGH_AT_A_CONSTANT and len(results) > 1:
                return True
    return bool(decided and at_zero)


def _random_games(cfg: Config, source: EnvSource) -> Generator[np.ndarray | None]:
    """Each agent's return in game after game, or None once all gain or lose in mid-game."""
    spec, games = source.spec, 0
    with global_generators(0), contextlib.closing(source.open_here("eval", 0, 1)) as envs:
        actor, tally = Actor(spec, 1, Uniform()), Tally()
        collector, buffer = Collector(cfg, envs, actor, tally, learning=False), envs.buffer
        returns = np.zeros(len(spec.agents))
        for _ in range(MOST_TURNS if spec.turn_based else MOST_STEPS):
            acted = collector.step()["valid"] | spec.turn_based
            returns = returns + buffer["reward"][0]
            if buffer["done"][0]:
                yield returns
                returns, games = np.zeros_like(returns), games + 1
                if games == MOST_GAMES:
                    return
            elif acted.all() and ((buffer["reward"] > 0).all() or (buffer["reward"] < 0).all()):
                yield None
        if not games:
            yield returns
