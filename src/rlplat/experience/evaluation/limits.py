"""Ends the evaluation episodes that cannot end by themselves, so that each has a score."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import numpy as np

from rlplat.envs.vector import VectorEnv
from rlplat.system.devices.arrays import all_finite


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
        envs: The environments to step. Their buffer is shared, and they are not closed.
        max_steps: The length at which an episode is cut.
        frame_limit: Whether the simulator's own truncations are cuts too.
    """

    def __init__(self, envs: VectorEnv, max_steps: int, frame_limit: bool) -> None:
        self.spec, self.buffer = envs.spec, envs.buffer
        self._envs, self._max_steps, self._frame_limit = envs, max_steps, frame_limit
        kept = [f"info/{key}" for key in self.spec.kept_info]
        self._reported = {
            name: self.buffer[name] for name in (*self.spec.view_layout(), "reward", *kept)
        }
        self._floats = {name: x for name, x in self._reported.items() if x.dtype.kind == "f"}
        self._ages = np.zeros(len(self.buffer["done"]), np.int64)
        self._playing, self._acting = ~self.buffer["done"], self.buffer["valid"].copy()
        self.endings: dict[int, Ending] = {}
        """By environment, the episodes that the latest step ended before their time."""

    def send(self) -> None:
        buffer = self.buffer
        self._playing, self._acting = ~buffer["done"], buffer["valid"].copy()
        self._ages = np.where(self._playing, self._ages + ~buffer["held"], 0)
        self._envs.send()

    def receive(self) -> Sequence[int]:
        buffer, self.endings = self.buffer, {}
        for row in self._envs.receive():
            self._lose(row)
        if not all_finite(self._floats.values()):
            self._drop_non_finite()
        if self._frame_limit:
            for row in (buffer["done"] & buffer["truncated"].any(1)).nonzero()[0].tolist():
                self.endings.setdefault(row, Ending.CUT)
        for row in ((self._ages >= self._max_steps) & ~buffer["done"]).nonzero()[0].tolist():
            self._end(row, Ending.CUT)
        return ()

    def _drop_non_finite(self) -> None:
        """A terminated agent's last observation is never acted on, and so drops nothing."""
        buffer = self.buffer
        gone = buffer["terminated"] & ~buffer["alive"]
        broken = np.zeros_like(buffer["done"])
        for name, values in self._floats.items():
            bad = ~np.isfinite(values)
            values[bad] = 0
            if name.startswith("obs/"):
                bad[gone] = False
            elif name.startswith("info/"):  # No score depends on it.
                continue
            broken |= bad.reshape(len(bad), -1).any(1)
        for row in broken.nonzero()[0].tolist():
            self._end(row, Ending.DROPPED)

    def _lose(self, row: int) -> None:
        """Its worker may have died halfway through writing the step."""
        buffer = self.buffer
        for values in (*self._reported.values(), buffer["terminated"]):
            values[row] = 0
        buffer["done"][row], buffer["truncated"][row] = not self._playing[row], False
        if self._playing[row]:
            self._end(row, Ending.DROPPED)

    def _end(self, row: int, ending: Ending) -> None:
        buffer = self.buffer
        in_play = buffer["seated"] if self.spec.turn_based else self._acting
        buffer["truncated"][row] |= in_play[row] & ~buffer["terminated"][row]
        has_verdict = buffer["done"][row] and not math.isnan(buffer["success"][row])
        buffer["success"][row] = 0.0 if has_verdict or self.spec.has_winner else math.nan
        buffer["done"][row], buffer["valid"][row], buffer["won"][row] = True, False, 0
        self.endings[row] = ending
