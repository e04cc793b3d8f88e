"""A run's metrics, one JSON object a line. This file is the record; MLflow gets a copy."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import Any

Entry = dict[str, Any]
"""`step`, `seconds` of training, `time` in milliseconds since 1970, and `metrics` by name."""


def read(path: Path, offset: int = 0) -> tuple[list[Entry], int]:
    """The whole lines from `offset` on, and the offset after them."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            *lines, _unfinished = file.read().split(b"\n")
    except FileNotFoundError:
        return [], offset
    entries: list[Entry] = []
    for line in lines:
        with contextlib.suppress(ValueError):  # A kill or a full disk may have cut a line short.
            entries += filter(_is_entry, [json.loads(line)])
    return entries, offset + sum(len(line) + 1 for line in lines)


def _is_entry(x: Any) -> bool:
    return isinstance(x, dict) and isinstance(x.get("metrics"), dict) and type(x.get("step")) is int


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        entries, end = read(path)
        self._reached = {name: entry["step"] for entry in entries for name in entry["metrics"]}
        self._last = {name: x for entry in entries for name, x in entry["metrics"].items()}
        self._unwritten = "\n" if path.exists() and path.stat().st_size > end else ""

    def append(self, step: int, seconds: float, metrics: dict[str, float]) -> None:
        """Steps that a resume goes over again were recorded the first time, and are left out."""
        new = {name: x for name, x in metrics.items() if self._is_news(step, name, x)}
        if not new:
            return
        entry = {"step": step, "seconds": round(seconds, 3), "time": int(1000 * time.time())}
        self._unwritten += json.dumps(entry | {"metrics": new}) + "\n"
        try:
            with self._path.open("a") as file:
                file.write(self._unwritten)
            self._unwritten = ""
        except OSError:
            self._unwritten = "\n" + self._unwritten.lstrip()  # for when the disk has room again

    def _is_news(self, step: int, name: str, value: float) -> bool:
        reached = self._reached.get(name, -1)
        evaluated_again = step == reached and name.startswith("eval/") and value != self._last[name]
        return step > reached or evaluated_again
