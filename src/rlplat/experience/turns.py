"""From the moves of a turn-based game to rows of the data contract.

An agent's step runs from its turn to its next, so row k of an episode holds every agent's k-th
step, and one with fewer turns looks as if it had left early. Losses need not know of turns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rlplat.errors import RunFailed
from rlplat.experience.late import TRIAL_WAIT
from rlplat.spec import Arrays

FIRST_CAPACITY = 16
LONGEST_WAIT = 10_000
"""The most turns that one agent may take while another waits for its next."""
SLACK = 2
"""The rows by which an environment may fall behind the others before it is padded."""
_RESULTS = ("reward", "terminated", "truncated")
_FLAGS = (*_RESULTS, "alive", "valid", "first", "over")


class TurnQueue:
    """A ring of rows, with a place to write for each agent. Places count from the ring's head."""

    def __init__(self, row: Arrays) -> None:
        self._rows = {n: np.zeros((FIRST_CAPACITY, *x.shape), x.dtype) for n, x in row.items()}
        self._out = {name: np.zeros_like(x) for name, x in row.items()}
        self._seen = [name for name in row if name not in (*_RESULTS, "over")]
        self._observed = [name for name in row if name.startswith(("obs/", "mask/"))]
        self._head = 0
        self._next = np.zeros(row["valid"].shape, np.int64)
        self._open = np.zeros(row["valid"].shape, bool)
        """The agent's latest step still gathers rewards, or lacks the view that follows it."""
        self._left = np.full(row["valid"].shape, -1)
        """The place of the last step of an agent that has left, as long as it may yet be paid."""
        self._has_left = np.zeros(row["valid"].shape, bool)
        self._pays_late = False
        self._whole = np.zeros(len(row["over"]), np.int64)
        """How many of each environment's rows can no longer change."""

    @property
    def ready(self) -> bool:
        return bool(self._whole.all())

    def _at(self, depth: Any) -> Any:
        return (self._head + depth) % len(self._rows["over"])

    def push(self, row: Arrays, frame: Arrays) -> None:
        """`row` is a view, the moves made from it, and what they paid. `frame` followed it."""
        self._make_room()
        rows, seeing = self._rows, row["alive"].nonzero()
        depth = np.maximum(self._next[seeing], self._whole[seeing[0]])
        place = (self._at(depth), *seeing)
        for name in self._seen:
            rows[name][place] = row[name][seeing]
        self._next[seeing], self._open[seeing] = depth + 1, row["valid"][seeing]

        waiting = self._open.nonzero()
        latest = (self._at(self._next[waiting] - 1), *waiting)
        for name in _RESULTS:
            rows[name][latest] += row[name][waiting]
        if np.count_nonzero(late := (row["reward"] != 0) & ~self._open):
            self._pay_late(row["reward"], late)
        ended = self._open & row["terminated"]
        if np.count_nonzero(leaving := ended | (self._open & row["truncated"])):
            self._left[leaving], self._has_left[leaving] = self._next[leaving] - 1, True
            last = (self._at(self._next[ended]), *ended.nonzero())
            for name in self._observed:
                rows[name][last] = frame[name][ended]
        self._next += ended  # The row after an ending holds only its last observation.
        self._open &= ~ended

        settled = frame["valid"] | frame["over"][:, None]
        self._left[settled], self._has_left[settled] = -1, False
        earliest = np.where(self._open, self._next - 1, LONGEST_WAIT * 2).min(1)
        if self._left.max() >= 0:
            earliest = np.minimum(earliest, self._earliest_unpaid(frame["episode"]))
        np.copyto(self._whole, earliest, where=self._open.any(1))
        for copy in row["over"].nonzero()[0].tolist():
            self._close(copy)

    def _pay_late(self, reward: np.ndarray, late: np.ndarray) -> None:
        """What comes before an agent's first turn belongs to none of its steps."""
        self._pays_late |= bool((late & self._has_left).any())
        due = late & (self._left >= 0)
        self._rows["reward"][self._at(self._left[due]), *due.nonzero()] += reward[due]

    def _earliest_unpaid(self, episodes: np.ndarray) -> np.ndarray:
        """Last steps wait for late rewards as they do in `LateQueue`."""
        if not self._pays_late:
            waited = self._next.max(1, keepdims=True) - self._left
            self._left[(waited > TRIAL_WAIT) | (episodes > 1)[:, None]] = -1
        return np.asarray(np.where(self._left >= 0, self._left, LONGEST_WAIT * 2).min(1))

    def _close(self, copy: int) -> None:
        if self._open[copy].any():  # It was abandoned, so these steps have no end.
            slots = self._open[copy].nonzero()[0]
            self._rows["valid"][self._at(self._next[copy, slots] - 1), copy, slots] = False
            self._open[copy] = False
        end = max(self._next[copy].max(), self._whole[copy] + 1)
        padded = max(end, self._whole.max() - SLACK)
        self._rows["over"][self._at(np.arange(end - 1, padded)), copy] = True
        self._next[copy] = self._whole[copy] = padded

    def _make_room(self) -> None:
        needed = max(self._next.max(), self._whole.max()) + 3
        if needed > LONGEST_WAIT:
            raise RunFailed(
                f"An agent has waited for its turn through {LONGEST_WAIT:,} of another's.\n"
                "Have the environment terminate an agent that is out, or limit its episodes."
            )
        if needed > len(self._rows["over"]):
            rows, self._head = self._ordered(), 0
            self._rows = {n: np.concatenate([x, np.zeros_like(x)]) for n, x in rows.items()}

    def pop(self) -> Arrays:
        """It holds until the next pop."""
        for name, array in self._rows.items():
            self._out[name][...] = array[self._head]
        for name in _FLAGS:
            self._rows[name][self._head] = 0
        self._head = self._at(1)
        self._whole -= 1
        self._left -= self._left >= 0
        self._next = np.maximum(self._next - 1, 0)
        return self._out

    def next_view(self, name: str, frame: np.ndarray) -> np.ndarray:
        return np.asarray(self._rows[name][self._head])

    def _ordered(self) -> Arrays:
        return {name: np.roll(x, -self._head, 0) for name, x in self._rows.items()}

    def state_dict(self) -> dict[str, Any]:
        places = {"next": self._next, "open": self._open, "queued": self._whole}
        late = {"left": self._left, "has_left": self._has_left, "pays_late": self._pays_late}
        return places | late | {"queue": self._ordered()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._rows = {name: np.asarray(x) for name, x in saved["queue"].items()}
        self._next, self._open, self._whole = (
            np.asarray(saved[name]) for name in ("next", "open", "queued")
        )
        self._left[:] = np.asarray(saved.get("left", -1))
        self._has_left[:] = np.asarray(saved.get("has_left", False))
        self._pays_late = saved.get("pays_late", False)
