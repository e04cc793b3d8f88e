"""Collecting from a simulator that resets an environment in the step that ends its episode.

The data contract gives a last observation a row of its own, so such an environment makes two rows
in that step, while the others make one. Each has a queue, and a row leaves when all have one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rlplat.config import Config
from rlplat.data.actor import Actor
from rlplat.data.collector import Collector
from rlplat.envs.vector import VectorEnv
from rlplat.spec import Arrays
from rlplat.tally import Tally

FIRST_CAPACITY = 8


def collector_for(cfg: Config, envs: VectorEnv, actor: Actor, tally: Tally) -> Collector:
    """One whose rows can be learnt from."""
    return (QueuedCollector if envs.spec.lockstep else Collector)(cfg, envs, actor, tally)


class RowQueue:
    def __init__(self, row: Arrays) -> None:
        self.rows = {name: np.zeros((FIRST_CAPACITY, *x.shape), x.dtype) for name, x in row.items()}
        self.lengths = np.zeros(len(row["over"]), np.int64)
        self._head = 0

    def _places(self, depth: Any) -> Any:
        return (self._head + depth) % len(self.rows["over"])

    def push(self, row: Arrays, which: np.ndarray) -> None:
        if self.lengths.max() == len(self.rows["over"]):
            self.rows = {
                n: np.concatenate([x, np.zeros_like(x)]) for n, x in self.ordered().items()
            }
            self._head = 0
        places = self._places(self.lengths[which])
        for name, array in self.rows.items():
            array[places, which] = row[name][which]
        self.lengths += which
        # Between episodes a short queue is padded, so that no other can grow without end.
        behind = which & row["over"]
        while (behind := behind & (self.lengths < self.lengths.max())).any():
            for name, array in self.rows.items():
                array[self._places(self.lengths[behind]), behind] = name == "over"
            self.lengths += behind

    def peek(self, name: str) -> np.ndarray:
        return np.asarray(self.rows[name][self._head])

    def pop(self) -> Arrays:
        """It holds until the next push."""
        row = {name: self.peek(name) for name in self.rows}
        self._head, self.lengths = self._places(1), self.lengths - 1
        return row

    def ordered(self) -> Arrays:
        return {name: np.roll(x, -self._head, 0) for name, x in self.rows.items()}


class QueuedCollector(Collector):
    def __init__(self, cfg: Config, envs: VectorEnv, actor: Actor, tally: Tally) -> None:
        super().__init__(cfg, envs, actor, tally)
        self._queue = RowQueue(self.row)
        self._moving: np.ndarray | None = None
        """While a step is under way, the environments that it gives a row."""

    def begin(self) -> None:
        if not self._queue.lengths.all():
            self._moving = ~self.envs.frame["held"]
            super().begin()

    def finish(self) -> Arrays:
        while self._moving is not None:
            self._queue.push(super().finish(), self._moving)
            self._moving = None
            self.begin()
        return self._queue.pop()

    def next_view(self, name: str) -> np.ndarray:
        view, waiting = self.envs.frame[name].copy(), self._queue.lengths > 0
        view[waiting] = self._queue.peek(name)[waiting]
        return view

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "queue": self._queue.ordered(),
            "queued": self._queue.lengths,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self._queue.rows = {name: np.asarray(x) for name, x in saved["queue"].items()}
        self._queue.lengths = np.asarray(saved["queued"])
