"""Plays each pair's match, in supervised workers. One that fails costs only itself."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from rlplat.config import Config
from rlplat.envs.source import EnvSource
from rlplat.envs.teams import sides_of
from rlplat.errors import Refusal, RunFailed
from rlplat.experience.contestants import Contestant
from rlplat.experience.evaluation.play import evaluation_num_envs, play_match
from rlplat.experience.seating import home_sides
from rlplat.spec import Arrays
from rlplat.system import machine
from rlplat.system.processes.pool import LOST, Pool, open_pool
from rlplat.system.secrets import scrub
from rlplat.system.seeding import derive
from rlplat.system.units import MIB
from rlplat.tally import Tally

if TYPE_CHECKING:
    from rlplat.results.tournament.rules import Rules

log = logging.getLogger(__name__)

ATTEMPTS = 2
WORKER_MEMORY = 400 * MIB
Pair = tuple[int, int]


class Leg(NamedTuple):
    """Episodes in which `home` takes each side in turn, and `away` all the others."""

    home: int
    away: int
    episodes: int

    @property
    def pair(self) -> Pair:
        return min(self.home, self.away), max(self.home, self.away)


class Games(NamedTuple):
    """How a leg went for the home player. The last two are also among the first three."""

    wins: int
    draws: int
    losses: int
    dropped: int
    cut: int


@dataclass
class Played:
    counts: dict[Leg, Games] = field(default_factory=dict)
    failures: dict[Pair, str] = field(default_factory=dict)
    stopped_by: BaseException | None = None


def schedule(rules: Rules) -> list[Leg]:
    """A leg each way for each pair: with more than two sides, `home` is outnumbered."""
    spec, players, legs = rules.source.spec, rules.players, []
    for pair in itertools.combinations(range(len(players)), 2):
        possible = []
        for home, away in (pair, pair[::-1]):
            with contextlib.suppress(Refusal):
                home_sides(spec, players[home], players[away])
                possible.append((home, away))
        legs += [Leg(*seats, rules.cfg.eval.episodes // len(possible)) for seats in possible]
    if not legs:
        raise Refusal(
            f"No two of these players can fill the sides ({', '.join(sides_of(spec))}) between "
            "them.\nAdd one that plays the others, such as random."
        )
    return legs


def usual_jobs(rules: Rules) -> int:
    each = WORKER_MEMORY + rules.source.memory * evaluation_num_envs(rules.cfg, rules.source)
    return max(1, min(machine.cores(), machine.free_memory() // each))


class _Referee:
    """What a worker runs."""

    def __init__(self, cfg: Config, source: EnvSource, opening: int, _: Arrays) -> None:
        self._cfg, self._source, self._opening = cfg, source, opening
        torch.set_num_threads(1)  # Another number would round differently.

    def play(self, leg: Leg, home: Contestant, away: Contestant) -> Games | str:
        """Or else what went wrong. A game that was dropped is neither's fault, and is a draw."""
        cfg = dataclasses.replace(
            self._cfg,
            seed=derive(self._cfg.seed, leg.home, leg.away),
            # Each player has its own `greedy`. This one only spares a leg workers of its own.
            eval=dataclasses.replace(self._cfg.eval, episodes=leg.episodes, greedy=True),
        )
        try:
            result = play_match(cfg, self._source, home, away, self._opening)
        except Exception as error:
            return scrub(f"{type(error).__name__}: {error}")
        wins, draws, losses = (
            round(result[f"{kind}_rate"] * leg.episodes) for kind in ("win", "draw", "loss")
        )
        dropped = result["dropped"]
        return Games(wins, draws + dropped, losses - dropped, dropped, result["cut"])

    def close(self) -> None:
        """Each leg has closed its own environments."""


def play(rules: Rules, legs: list[Leg], jobs: int, advance: Callable[[], object]) -> Played:
    """One job plays in this process. `advance` is called as each leg ends."""
    workers = min(jobs, len(legs)) if jobs > 1 else 0
    if workers and not rules.source.portable:
        log.warning("This environment cannot be sent to a worker, so matches are played in turn.")
        workers = 0
    # Enough for two players that end every worker which they meet.
    health = dataclasses.replace(rules.cfg.health, max_restarts=4 * ATTEMPTS * len(rules.players))
    cfg, played = dataclasses.replace(rules.cfg, health=health), Played()
    with contextlib.closing(open_pool(cfg, workers, {}, Tally())) as pool:
        try:
            pool.start(
                lambda _: functools.partial(_Referee, rules.cfg, rules.source, rules.opening)
            )
            _keep_busy(pool, rules.players, deque(legs), played, advance)
        except (RunFailed, KeyboardInterrupt) as error:
            played.stopped_by = error
    return played


def _keep_busy(
    pool: Pool,
    players: list[Contestant],
    waiting: deque[Leg],
    played: Played,
    advance: Callable[[], object],
) -> None:
    busy: dict[int, Leg] = {}
    lost: Counter[Leg] = Counter()
    while waiting or busy:
        if waiting and len(busy) < pool.size:
            worker = min(set(range(pool.size)) - set(busy))
            leg = busy[worker] = waiting.popleft()
            pool.send(worker, "play", leg, players[leg.home], players[leg.away])
            continue
        worker, answer = pool.receive()
        leg = busy.pop(worker)
        if answer is LOST:
            lost[leg] += 1
            if lost[leg] < ATTEMPTS:
                waiting.append(leg)
                continue
            answer = f"its worker died or hung {ATTEMPTS} times"
        if isinstance(answer, str):
            played.failures[leg.pair] = answer
        else:
            played.counts[leg] = answer
        advance()


def tables(players: int, legs: list[Leg], played: Played) -> tuple[np.ndarray, np.ndarray]:
    """`[P, P]` wins and draws, of the pairs that played all their legs."""
    wins, draws = np.zeros((2, players, players), int)
    unfinished = {leg.pair for leg in legs if leg not in played.counts}
    for leg, (won, drawn, lost, *_) in played.counts.items():
        if leg.pair not in unfinished:
            wins[leg.home, leg.away] += won
            wins[leg.away, leg.home] += lost
            draws[leg.home, leg.away] += drawn
    return wins, draws + draws.T
