"""Ends the evaluation episodes that cannot end by themselves, so that each has a score."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import numpy as np

from rlplat.envs.small_arrays import finite_check
from rlplat.envs.vector import VectorEnv


class Ending(enum.Enum):
    WHOLE = enum.auto()
    CUT = enum.auto()
    """A step limit that is no part of the task ended it."""
    DROPPED = enum.auto()
    """It met a number that is not finite, or lost its worker."""


class EpisodeLimits(VectorEnv):
    """Truncates an episode at `max_steps`, or where it breaks. Its reader sees only finite steps.

    Training abandons a broken episode and starts another. A score that did so would be of the
    survivors alone.

    Args:
        envs: The environments to step. Their frame is shared, and they are not closed.
        max_steps: The length at which an episode is cut.
        frame_limit: Whether the simulator's own truncations are cuts too.
    """

    def __init__(self, envs: VectorEnv, max_steps: int, frame_limit: bool) -> None:
        self.spec, self.frame = envs.spec, envs.frame
        self._envs, self._max_steps, self._frame_limit = envs, max_steps, frame_limit
        self._reported = {name: self.frame[name] for name in (*self.spec.view_layout(), "reward")}
        self._floats = {name: x for name, x in self._reported.items() if x.dtype.kind == "f"}
        self._all_finite = finite_check(list(self._floats.values()))
        self._ages = np.zeros(len(self.frame["over"]), np.int64)
        self._playing, self._acting = ~self.frame["over"], self.frame["valid"].copy()
        self.endings: dict[int, Ending] = {}
        """By environment, the episodes that the latest step ended before their time."""

    def send(self) -> None:
        frame = self.frame
        self._playing, self._acting = ~frame["over"], frame["valid"].copy()
        self._ages = np.where(self._playing, self._ages + ~frame["held"], 0)
        self._envs.send()

    def receive(self) -> Sequence[int]:
        frame, self.endings = self.frame, {}
        for row in self._envs.receive():
            self._lose(row)
        if not self._all_finite():
            self._drop_non_finite()
        if self._frame_limit:
            for row in (frame["over"] & frame["truncated"].any(1)).nonzero()[0].tolist():
                self.endings.setdefault(row, Ending.CUT)
        for row in ((self._ages >= self._max_steps) & ~frame["over"]).nonzero()[0].tolist():
            self._end(row, Ending.CUT)
        return ()

    def _drop_non_finite(self) -> None:
        """A terminated agent's last observation is never acted on, and so drops nothing."""
        frame = self.frame
        gone = frame["terminated"] & ~frame["alive"]
        broken = np.zeros_like(frame["over"])
        for name, values in self._floats.items():
            bad = ~np.isfinite(values)
            values[bad] = 0
            if name.startswith("obs/"):
                bad[gone] = False
            broken |= bad.reshape(len(bad), -1).any(1)
        for row in broken.nonzero()[0].tolist():
            self._end(row, Ending.DROPPED)

    def _lose(self, row: int) -> None:
        """Its worker may have died halfway through writing the step."""
        frame = self.frame
        for values in (*self._reported.values(), frame["late_reward"], frame["terminated"]):
            values[row] = 0
        frame["over"][row], frame["truncated"][row] = not self._playing[row], False
        if self._playing[row]:
            self._end(row, Ending.DROPPED)

    def _end(self, row: int, ending: Ending) -> None:
        frame = self.frame
        in_play = frame["seated"] if self.spec.turn_based else self._acting
        frame["truncated"][row] |= in_play[row] & ~frame["terminated"][row]
        has_verdict = frame["over"][row] and not math.isnan(frame["success"][row])
        frame["success"][row] = 0.0 if has_verdict or self.spec.has_winner else math.nan
        frame["over"][row], frame["valid"][row], frame["won"][row] = True, False, 0
        self.endings[row] = ending
