"""What a batched simulator was asked to do, from which a resume brings it back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlplat.spec import Arrays, EnvSpec
from rlplat.system.units import MIB

MOST_BYTES = 16 * MIB
"""About a million steps of one discrete action. A longer log is given up."""


class StepLog:
    """For `independent` episodes it starts with the oldest in flight, and else with the first."""

    def __init__(self, spec: EnvSpec, frame: Arrays, independent: bool) -> None:
        self._frame, self._independent = frame, independent
        names = ["over", "episode", *["held"] * spec.lockstep]
        self._parts = {name: frame[name] for name in (*names, *(f"action/{x}" for x in spec.heads))}
        self._parts["clock"] = frame["clock"][:1]
        self._record = np.dtype([(name, x.dtype, x.shape) for name, x in self._parts.items()])
        self._bytes: bytearray | None = bytearray()

    def add(self) -> None:
        """Call it before each step."""
        if self._bytes is None:
            return
        for array in self._parts.values():
            self._bytes += array.tobytes()
        if len(self._bytes) > MOST_BYTES:
            self._trim()
            if len(self._bytes) > MOST_BYTES // 2:
                self._bytes = None

    def _trim(self) -> None:
        if self._independent and self._bytes:
            over = np.frombuffer(self._bytes.copy(), self._record)["over"]
            since_start = int(over[::-1].argmax(0).max()) + 1
            del self._bytes[: -since_start * self._record.itemsize]

    def saved(self) -> dict[str, Any] | None:
        self._trim()
        if self._bytes is None:
            return None
        return {
            "rows": len(self._frame["over"]),
            "log": np.frombuffer(self._bytes.copy(), np.uint8),
        }

    def fits(self, saved: dict[str, Any] | None) -> bool:
        return saved is not None and saved["rows"] == len(self._frame["over"])

    def replay(self, saved: dict[str, Any]) -> Iterator[None]:
        """Sets the frame as it was before each step. A row waits until its episode's start."""
        frame = self._frame
        frame["paused"][:] = True
        try:
            for record in np.asarray(saved["log"]).view(self._record):
                for name, array in self._parts.items():
                    array[...] = record[name]
                frame["paused"] &= ~record["over"]
                frame["over"] |= frame["paused"]
                yield
        finally:
            frame["paused"][:] = False
