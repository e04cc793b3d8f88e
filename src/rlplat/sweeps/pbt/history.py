"""What a population did in each round, from which any member's schedule follows."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

Values = dict[str, float]
"""By the name of the agent's setting."""
Schedules = dict[str, list[list[float]]]


@dataclass
class Member:
    """One member, in one round."""

    parent: int
    """Whose state it began the round with: its own number, unless it was replaced."""
    values: Values
    score: float | None = None
    """None if it failed, or has not ended yet."""


@dataclass
class Round:
    end: int
    """The step that every member trains up to."""
    members: list[Member]
    metric: str
    """What the scores are of."""
    prepared: bool = False
    """Whether every member's folder has been given its state and settings for this round."""

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Round:
        members = [Member(**x) for x in saved["members"]]
        return cls(saved["end"], members, saved["metric"], saved["prepared"])

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def ranking(self) -> list[int]:
        """The members that have a score, the best first. Of equals, the first is the best."""
        scores = {n: x.score for n, x in enumerate(self.members) if x.score is not None}
        return sorted(scores, key=scores.__getitem__, reverse=True)


def ancestors(rounds: list[Round], number: int) -> list[int]:
    """For each round, the member that trained the weights which `number` has in the last."""
    line = [number]
    for each in reversed(rounds[1:]):
        line.append(each.members[line[-1]].parent)
    return line[::-1]


def schedules_of(rounds: list[Round], number: int) -> Schedules:
    """The `agent.schedules` with which one run does what that member and its ancestors did."""
    line = [x.members[n].values for x, n in zip(rounds, ancestors(rounds, number), strict=True)]
    points = {name: {0: value} for name, value in line[0].items()}
    for ended, before, after in zip(rounds, line, line[1:], strict=False):
        for name in points:
            if before[name] != after[name]:
                points[name] |= {ended.end - 1: before[name], ended.end: after[name]}
    return {name: [list(point) for point in each.items()] for name, each in points.items()}
