"""Collecting where a step of the environments is not a row of the data contract.

Each environment then has a queue, and a row leaves when all have one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rlplat.config import Config, OffPolicyConfig
from rlplat.envs.vector import VectorEnv
from rlplat.experience.actor import Acting
from rlplat.experience.collector import Collector
from rlplat.experience.late import LateQueue
from rlplat.experience.turns import TurnQueue
from rlplat.spec import Arrays, EnvSpec
from rlplat.tally import Tally

FIRST_CAPACITY = 8


def collector_for(cfg: Config, envs: VectorEnv, actor: Acting, tally: Tally) -> Collector:
    """One whose rows can be learnt from."""
    return (QueuedCollector if envs.spec.rows_may_lag else Collector)(cfg, envs, actor, tally)


class RowQueue:
    """For a simulator that resets an environment in the step that ends its episode.

    A last observation has a row of its own, so that environment makes two rows in that step.
    """

    def __init__(self, row: Arrays) -> None:
        self.rows = {name: np.zeros((FIRST_CAPACITY, *x.shape), x.dtype) for name, x in row.items()}
        self.lengths = np.zeros(len(row["over"]), np.int64)
        self._head = 0

    @property
    def ready(self) -> bool:
        return bool(self.lengths.all())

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

    def next_view(self, name: str, frame: np.ndarray) -> np.ndarray:
        view, waiting = frame.copy(), self.lengths > 0
        view[waiting] = self.peek(name)[waiting]
        return view

    def state_dict(self) -> dict[str, Any]:
        return {"queue": self.ordered(), "queued": self.lengths}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.rows = {name: np.asarray(x) for name, x in saved["queue"].items()}
        self.lengths = np.asarray(saved["queued"])


class QueuedCollector(Collector):
    def __init__(self, cfg: Config, envs: VectorEnv, actor: Acting, tally: Tally) -> None:
        super().__init__(cfg, envs, actor, tally)
        self._queue = _queue_for(cfg, envs.spec, self.row)
        self._moving: np.ndarray | None = None
        """While a step is under way, the environments that it gives a row."""

    def begin(self) -> None:
        if not self._queue.ready:
            self._moving = ~self.envs.frame["held"]
            super().begin()

    def finish(self) -> Arrays:
        frame, queue = self.envs.frame, self._queue
        while self._moving is not None:
            row = super().finish()
            if isinstance(queue, LateQueue):
                late = frame["late_reward"]
                queue.push(row, frame, self._shaped(late) if self._shapes_rewards else late)
            elif isinstance(queue, TurnQueue):
                queue.push(row, frame)
            else:
                queue.push(row, self._moving)
            self._moving = None
            self.begin()
        return queue.pop()

    def next_view(self, name: str) -> np.ndarray:
        return self._queue.next_view(name, super().next_view(name))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._queue.state_dict()

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        queue = saved.get("queue")
        if queue and "log_prob" in self.row and "log_prob" not in queue:
            # An earlier release kept no probabilities, without which these steps cannot be used.
            blank = np.zeros_like(np.asarray(queue["reward"]))
            saved = saved | {"queue": queue | {"log_prob": blank, "valid": blank.astype(bool)}}
        self._queue.load_state_dict(saved)


def _queue_for(cfg: Config, spec: EnvSpec, row: Arrays) -> RowQueue | TurnQueue | LateQueue:
    if spec.turn_based:
        return TurnQueue(row)
    if spec.lockstep:
        return RowQueue(row)
    as_teams = isinstance(cfg.agent, OffPolicyConfig) and cfg.agent.sampling.teams
    return LateQueue(row, spec.teams if as_teams and spec.shared_reward else ())
