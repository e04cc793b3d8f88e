"""What has happened, counted. A worker sends its own to the main process, which adds it in."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

COUNTS = ("steps", "agent_steps", "episodes", "updates", "nan_events", "worker_restarts")


class Episode(NamedTuple):
    """Returns are raw. With several agents, these are means over those that took part."""

    env: int
    total_reward: float
    length: float
    team_reward: float
    success: float
    """NaN if the environment does not say."""
    teams: tuple[tuple[str, float], ...] = ()
    """Each named team that took part, with the mean return of its members."""
    info: tuple[tuple[str, float], ...] = ()
    """Each key of `env.log_info` that the episode reported, reduced over its steps."""
    score: float = math.nan
    """Against an opponent: 1 for a win, a half for a draw and 0 for a loss."""
    past_self: int = -1
    """If that was one of the pool, the step that it is from."""


def rates_of(episodes: Iterable[Episode]) -> dict[str, float]:
    """Of wins, draws and losses, among the episodes that had an opponent."""
    scores = [episode.score for episode in episodes if not math.isnan(episode.score)]
    kinds = {"win_rate": 1.0, "draw_rate": 0.5, "loss_rate": 0.0} if scores else {}
    return {name: scores.count(score) / len(scores) for name, score in kinds.items()}


def of_policy(metric: str, policy: str | None) -> str:
    """`loss/total` as `loss/POLICY/total`."""
    if policy is None:
        return metric
    group, slash, name = metric.partition("/")
    return f"{group}/{policy}{slash}{name}"


def means_by_name(episodes: Iterable[tuple[tuple[str, float], ...]]) -> dict[str, float]:
    """Of the `teams` or the `info` of episodes: each name's mean over those that have it."""
    found: dict[str, list[float]] = {}
    for name, value in itertools.chain.from_iterable(episodes):
        found.setdefault(name, []).append(value)
    return {name: sum(values) / len(values) for name, values in found.items()}


@dataclass
class NanEvent:
    kind: str
    """`observation`, `reward`, `loss` or `gradient`."""
    streak: int
    """How many in a row there have been, with this one."""
    origin: str = ""
    """The first tensor or layer that went bad."""
    worker: int | None = None
    evidence: dict[str, Any] | None = None
    """The batch and the weights, for the first few events."""


@dataclass
class Tally:
    steps: int = 0
    agent_steps: int = 0
    episodes: int = 0
    updates: int = 0
    nan_events: int = 0
    worker_restarts: int = 0
    # News, until a callback takes it:
    finished: list[Episode] = field(default_factory=list)
    events: list[NanEvent] = field(default_factory=list)
    sums: dict[str, tuple[float, int]] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)
    """Warnings for the user, by subject. A run shows the first on each subject."""

    def measure(self, metric: str, total: float, count: int = 1) -> None:
        """Add to a metric that is logged as its mean since it was last logged."""
        before, times = self.sums.get(metric, (0.0, 0))
        self.sums[metric] = (before + total, times + count)

    def report(self, event: NanEvent) -> None:
        self.nan_events += 1
        self.events.append(event)

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in COUNTS}

    def set_counts(self, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            setattr(self, name, count)

    def take(self) -> Tally:
        """Everything so far. This tally starts again from nothing."""
        taken = Tally(**vars(self))
        vars(self).update(vars(Tally()))
        return taken

    def take_news(self) -> Tally:
        """All but the counts, which stay."""
        counts, taken = self.counts(), self.take()
        self.set_counts(counts)
        return taken

    def add(self, other: Tally, worker: int | None) -> None:
        for name, count in other.counts().items():
            setattr(self, name, getattr(self, name) + count)
        for event in other.events:
            event.worker = worker
        self.add_news(other)

    def add_news(self, other: Tally) -> None:
        self.finished += other.finished
        self.events += other.events
        self.notices = other.notices | self.notices
        for metric, (total, count) in other.sums.items():
            self.measure(metric, total, count)
