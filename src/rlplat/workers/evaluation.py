"""Plays whole episodes, on seeds and streams that training never touches."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlplat.algorithms.base import Algorithm
from rlplat.config import Config
from rlplat.data.actor import trained_actor
from rlplat.data.collector import Collector
from rlplat.envs.game import Purpose
from rlplat.envs.source import EnvSource
from rlplat.envs.vector import VectorEnv
from rlplat.seeding import Stream, derive, generator
from rlplat.tally import Episode, Tally
from rlplat.workers.remote_envs import open_envs

log = logging.getLogger(__name__)

MAX_COPIES = 10
MAX_AGENTS = 256
EVAL_METRICS = {
    "return_mean": "eval/return",
    "length_mean": "eval/length",
    "team_return_mean": "eval/team_return",
    "success_rate": "eval/success_rate",
}


class Stopped(Exception):
    """Raised by a watcher to give up an evaluation."""


def evaluation_copies(cfg: Config, source: EnvSource) -> int:
    return min(cfg.eval.episodes, MAX_COPIES, max(2, MAX_AGENTS // len(source.spec.agents)))


def evaluation_seed(cfg: Config) -> int:
    return derive(cfg.seed, Stream.EVALUATION)


def evaluate(
    cfg: Config,
    source: EnvSource,
    loss: Algorithm,
    watch: Callable[[VectorEnv], None] | None = None,
    purpose: Purpose = "eval",
    restarts: Tally | None = None,
) -> dict[str, Any]:
    """The `eval` object of `summary.json`. `watch` is called after every step.

    Each copy plays a fixed share of the episodes. Taking the first ones to end, from whichever
    copy, would count short episodes too often.
    """
    copies, seed, tally = evaluation_copies(cfg, source), evaluation_seed(cfg), Tally()
    left = np.bincount(np.arange(cfg.eval.episodes) % copies)
    actor = trained_actor(loss, generator(seed, Stream.ACTIONS), cfg.eval.greedy, copies)
    quiet = dataclasses.replace(cfg, health=dataclasses.replace(cfg.health, nan_reports=0))
    episodes: list[Episode] = []
    cut = 0
    source = dataclasses.replace(source, max_steps=cfg.eval.max_steps)
    envs = open_envs(cfg, source, purpose, seed, copies, restarts or tally)
    with contextlib.closing(envs), _float32(loss):
        collector, frame = Collector(quiet, envs, actor, tally), envs.frame
        ages = np.zeros(copies, np.int64)
        while left.any() and tally.nan_events <= cfg.health.max_nan_streak * cfg.eval.episodes:
            ages = np.where(frame["over"], 0, ages + 1)
            collector.step()
            for copy in ((ages == cfg.eval.max_steps) & ~frame["over"]).nonzero()[0].tolist():
                tally.finished += filter(None, [collector.scoreboard.close(copy, math.nan)])
                frame["over"][copy], frame["valid"][copy] = True, False
                cut += bool(left[copy])
            while tally.finished:
                episode = tally.finished.pop(0)
                if left[episode.copy]:
                    left[episode.copy] -= 1
                    episodes.append(episode)
            frame["paused"][:] = left == 0
            if watch:
                watch(envs)
    if cut:
        log.warning(
            "%d evaluation episodes were cut at eval.max_steps=%d.", cut, cfg.eval.max_steps
        )
    if tally.nan_events:
        log.warning(
            "Evaluation dropped %d steps that were not finite, and completed %d of %d episodes.",
            *(tally.nan_events, len(episodes), cfg.eval.episodes),
        )
    return describe(episodes, source.spec.multi_agent)


@contextlib.contextmanager
def _float32(loss: Algorithm) -> Any:
    """So that a score is that of the policy as it is loaded or exported."""
    before = loss.network.bf16
    loss.use_bf16(False)
    try:
        yield
    finally:
        loss.use_bf16(before)


def describe(episodes: list[Episode], multi_agent: bool) -> dict[str, Any]:
    if not episodes:
        return {"episodes": 0}
    _, returns, lengths, team_returns, successes = np.array(episodes, float).T
    result = {
        "episodes": len(episodes),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(lengths.mean()),
    }
    if multi_agent:
        result["team_return_mean"] = float(team_returns.mean())
    if not np.isnan(successes).all():
        result["success_rate"] = float(np.nan_to_num(successes).mean())
    return result


def metrics_of(result: dict[str, Any]) -> dict[str, float]:
    """The `eval/*` metrics of what `evaluate` returned."""
    metrics = {name: result[key] for key, name in EVAL_METRICS.items() if key in result}
    for name, team in result.get("teams", {}).items():
        metrics[f"eval/teams/{name}/return"] = team["return_mean"]
    return metrics
