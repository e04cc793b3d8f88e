"""The points in a run's metrics file, without any that damage has made unusable."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

from rlplat.tracking import journal


class Point(NamedTuple):
    name: str
    step: int
    seconds: float
    time: int
    value: float


def is_number(value: Any) -> bool:
    """Finite, and within what a database's columns hold."""
    if type(value) is int:
        return abs(value) < 2**63
    return type(value) is float and math.isfinite(value)


def read(path: Path, offset: int = 0) -> tuple[list[Point], int]:
    """From `offset` on, in the order in which they were logged, and the offset after them."""
    entries, end = journal.read(path, offset)
    return [point for entry in entries for point in points_of(entry)], end


def points_of(entry: Any) -> list[Point]:
    if not is_whole(entry):
        return []
    return [
        Point(name, int(entry["step"]), entry["seconds"], int(entry["time"]), value)
        for name, value in entry["metrics"].items()
        if is_number(value)
    ]


def is_whole(entry: Any) -> bool:
    if not (isinstance(entry, dict) and isinstance(entry.get("metrics"), dict)):
        return False
    clocks = [entry.get(key) for key in ("step", "seconds", "time")]
    return all(is_number(x) and 0 <= x < 2**63 for x in clocks)  # type: ignore[operator]
