"""What a batched simulator was asked to do, from which a resume brings it back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlplat.spec import Arrays, EnvSpec
from rlplat.system.devices import arrays
from rlplat.system.units import MIB

MOST_BYTES = 16 * MIB
"""About a million steps of one discrete action. A longer log is given up."""


class StepLog:
    """For `independent` episodes it starts with the oldest in flight, and else with the first."""

    def __init__(self, spec: EnvSpec, buffer: Arrays, independent: bool) -> None:
        self._buffer, self._independent = buffer, independent
        names = ["done", "episode", *["held"] * spec.lockstep]
        self._parts = {
            name: buffer[name] for name in (*names, *(f"action/{x}" for x in spec.heads))
        }
        self._parts["clock"] = buffer["clock"][:1]
        parts = arrays.to_numpy(self._parts).items()
        self._record = np.dtype([(name, x.dtype, x.shape) for name, x in parts])
        self._on_gpu: list[list[Any]] = []
        """Steps that have not been fetched yet."""
        self._bytes: bytearray | None = bytearray()

    def add(self) -> None:
        """Call it before each step."""
        if self._bytes is None:
            return
        if isinstance(self._parts["done"], np.ndarray):
            self._bytes += b"".join([x.tobytes() for x in self._parts.values()])
        else:
            self._on_gpu.append([arrays.copy(x) for x in self._parts.values()])
        if len(self._bytes) + len(self._on_gpu) * self._record.itemsize > MOST_BYTES:
            self._trim()
            if len(self._bytes) > MOST_BYTES // 2:
                self._bytes = None

    def _trim(self) -> None:
        if self._on_gpu and self._bytes is not None:
            self._bytes += b"".join(
                x.tobytes() for step in arrays.to_numpy(self._on_gpu) for x in step
            )
            self._on_gpu.clear()
        if self._independent and self._bytes:
            done = np.frombuffer(self._bytes.copy(), self._record)["done"]
            since_start = int(done[::-1].argmax(0).max()) + 1
            del self._bytes[: -since_start * self._record.itemsize]

    def saved(self) -> dict[str, Any] | None:
        self._trim()
        if self._bytes is None:
            return None
        return {
            "rows": len(self._buffer["done"]),
            "log": np.frombuffer(self._bytes.copy(), np.uint8),
        }

    def fits(self, saved: dict[str, Any] | None) -> bool:
        return saved is not None and saved["rows"] == len(self._buffer["done"])

    def replay(self, saved: dict[str, Any]) -> Iterator[None]:
        """Sets the step buffer as it was before each step. A row waits until its episode starts."""
        buffer = self._buffer
        buffer["paused"][:] = True
        try:
            for record in np.asarray(saved["log"]).view(self._record):
                for name, array in self._parts.items():
                    array[...] = arrays.like(record[name], array)
                buffer["paused"] &= ~buffer["done"]
                buffer["done"] |= buffer["paused"]
                yield
        finally:
            buffer["paused"][:] = False
