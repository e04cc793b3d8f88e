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
from rlplat.config.scoring import SUMMARY_KEYS
from rlplat.config.validation import evaluation_env
from rlplat.data import estimates
from rlplat.data.collector import Collector
from rlplat.data.contestants import Contestant, Trained, bots_among
from rlplat.data.lineup import Lineup, playing_actor
from rlplat.envs.game import Purpose
from rlplat.envs.source import EnvSource
from rlplat.envs.vector import VectorEnv
from rlplat.seeding import Stream, derive, generator, global_generators
from rlplat.spec import Arrays, prefixed
from rlplat.tally import Episode, Tally, means_by_name, rates_of
from rlplat.workers.evaluation_envs import evaluation_envs, seating

log = logging.getLogger(__name__)

MAX_COPIES = 10
MAX_AGENTS = 256
EVAL_METRICS = {key: f"eval/{metric}" for metric, key in SUMMARY_KEYS.items()}
EVAL_METRICS |= {key: f"eval/{key}" for key in ("draw_rate", "loss_rate", "exploitability")}
Recorder = Callable[[Arrays, Arrays, np.ndarray], None]
"""Takes a step's row, the frame after it, and which of its rows count towards the score."""


class Stopped(Exception):
    """Raised by a watcher to give up an evaluation."""


def evaluation_copies(cfg: Config, source: EnvSource) -> int:
    return min(cfg.eval.episodes, MAX_COPIES, max(2, MAX_AGENTS // len(source.spec.agents)))


def evaluation_workers(cfg: Config, source: EnvSource) -> int:
    """The most processes that an evaluation starts."""
    copies = evaluation_copies(cfg, source)
    return copies and seating(cfg, source, copies, occupied=bool(cfg.eval.every)).workers


def evaluation_seed(cfg: Config) -> int:
    return derive(cfg.seed, Stream.EVALUATION)


def evaluate(
    cfg: Config,
    source: EnvSource,
    loss: Algorithm,
    watch: Callable[[VectorEnv], None] | None = None,
    purpose: Purpose = "eval",
    restarts: Tally | None = None,
    last: bool = False,
    step: int = 0,
    record: Recorder | None = None,
    opponent: Contestant | None = None,
) -> dict[str, Any]:
    """The `eval` object of `summary.json`. `watch` is called after every step.

    `last` says that training is over, so that its environments may be closed to make room. `step`
    is the one at which `env.schedules` stand.
    """
    source = source.for_evaluation(evaluation_env(cfg)) if cfg.eval.env else source
    source, players = source.without_state().probed(), (Trained(loss, cfg.eval.greedy), opponent)
    with _float32(loss):
        result = _play(cfg, source, players, watch, purpose, restarts, last, step, record)
        if purpose == "eval" and not (loss.network.state_size or loss.spec.opposed):
            result |= source.assess(estimates.without_memory(loss, cfg.eval.greedy))
    return result


def play_match(
    cfg: Config, source: EnvSource, home: Contestant, away: Contestant, opening: int = 0
) -> dict[str, Any]:
    """What `evaluate` gives, for `home`. Each episode's first `opening` steps are random."""
    return _play(cfg, source.without_state().probed(), (home, away), opening=opening)


def _play(
    cfg: Config,
    source: EnvSource,
    players: tuple[Contestant, Contestant | None],
    watch: Callable[[VectorEnv], None] | None = None,
    purpose: Purpose = "eval",
    restarts: Tally | None = None,
    last: bool = False,
    step: int = 0,
    record: Recorder | None = None,
    opening: int = 0,
) -> dict[str, Any]:
    copies, seed, tally = evaluation_copies(cfg, source), evaluation_seed(cfg), Tally()
    health = dataclasses.replace(cfg.health, nan_reports=0)
    quiet = dataclasses.replace(cfg, env=source.cfg, health=health)
    source = dataclasses.replace(source, max_steps=cfg.eval.max_steps, bots=bots_among(*players))
    cut = 0
    with (
        global_generators(seed),
        evaluation_envs(cfg, source, purpose, seed, copies, restarts or tally, last) as envs,
    ):
        frame, rows = envs.frame, len(envs.frame["over"])
        frame["keep_last"][:] = record is not None
        shares = _Shares(cfg.eval.episodes, copies, frame)
        actor = playing_actor(source.spec, *players, generator(seed, Stream.ACTIONS), rows)
        if isinstance(actor, Lineup):
            actor.stride, actor.opening = copies, opening
        collector, ages = Collector(quiet, envs, actor, tally), np.zeros(rows, np.int64)
        collector.clock, patience = step, cfg.health.max_nan_streak * cfg.eval.episodes
        while shares.left.any() and tally.nan_events <= patience:
            ages = np.where(frame["over"], 0, ages + ~frame["held"])
            played = collector.step()
            for row in ((ages == cfg.eval.max_steps) & ~frame["over"]).nonzero()[0].tolist():
                lost = 0.0 if source.spec.has_winner else math.nan
                tally.finished += filter(None, [collector.close(row, lost)])
                in_play = frame["seated"] if source.spec.turn_based else played["valid"]
                frame["truncated"][row] |= in_play[row] & ~frame["terminated"][row]
                frame["over"][row], frame["valid"][row] = True, False
                cut += not frame["paused"][row]
            if record:
                record(played, frame, ~frame["paused"])
            shares.count(tally.finished)
            tally.finished.clear()
            if watch:
                watch(envs)
    episodes = shares.episodes()
    if cut:
        log.warning(
            "%d evaluation episodes were cut at eval.max_steps=%d.", cut, cfg.eval.max_steps
        )
    if tally.nan_events:
        log.warning(
            "Evaluation dropped %d steps that were not finite, and completed %d of %d episodes.",
            *(tally.nan_events, len(episodes), cfg.eval.episodes),
        )
    result = describe(episodes, source.spec.multi_agent)
    if episodes and source.spec.has_winner:
        result["win_rate"] = result["success_rate"]
    return result | rates_of(episodes)


class _Shares:
    """Each environment plays a fixed share of the episodes. A row of `frame` plays some in turn.

    Taking the first episodes to end, wherever they do, would count short ones too often.
    """

    def __init__(self, episodes: int, copies: int, frame: Arrays) -> None:
        self.left = np.bincount(np.arange(episodes) % copies)
        self._frame, rows = frame, len(frame["over"])
        self._waiting = iter(range(rows, copies))
        self._steps, self._began = 0, [0] * rows
        self._played: list[tuple[int, int, Episode]] = []

    def count(self, finished: list[Episode]) -> None:
        """Call it after each step, with the episodes that it ended."""
        frame = self._frame
        self._steps += 1
        for episode in finished:
            row = episode.copy
            copy = row + int(frame["shift"][row])
            if not self.left[copy]:
                continue
            self.left[copy] -= 1
            self._played.append((self._steps - self._began[row], copy, episode))
            if self.left[copy]:
                continue
            if (following := next(self._waiting, None)) is None:
                frame["paused"][row] = True
            else:
                frame["shift"][row], frame["episode"][row] = following - row, 0
                frame["renew"][row], self._began[row] = True, self._steps

    def episodes(self) -> list[Episode]:
        """In the order in which they would end side by side, so that a mean rounds alike."""
        return [episode for *_, episode in sorted(self._played, key=lambda item: item[:2])]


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
    _, returns, lengths, team_returns, successes = np.array([x[:5] for x in episodes], float).T
    result: dict[str, Any] = {
        "episodes": len(episodes),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(lengths.mean()),
    }
    if multi_agent:
        result["team_return_mean"] = float(team_returns.mean())
    if teams := means_by_name(x.teams for x in episodes):
        result["teams"] = {name: {"return_mean": mean} for name, mean in teams.items()}
    if info := means_by_name(x.info for x in episodes):
        result["info"] = info
    if not np.isnan(successes).all():
        result["success_rate"] = float(np.nan_to_num(successes).mean())
    return result


def metrics_of(result: dict[str, Any]) -> dict[str, float]:
    """The `eval/*` metrics of what `evaluate` returned."""
    metrics = {name: result[key] for key, name in EVAL_METRICS.items() if key in result}
    for name, team in result.get("teams", {}).items():
        metrics[f"eval/teams/{name}/return"] = team["return_mean"]
    return metrics | prefixed("eval/info", result.get("info", {}))
