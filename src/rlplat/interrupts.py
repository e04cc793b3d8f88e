"""Turns SIGTERM and Ctrl-C into a request to stop, which a run honours at a safe moment."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

SAME_PRESS_SECONDS = 1.0
"""A terminal, `make` and `timeout` may each pass on the same signal."""


class Abandoned(BaseException):
    """A second Ctrl-C: stop now, without waiting for a checkpoint."""


class Interrupted(KeyboardInterrupt):
    """Raised once a run that was signalled has saved its work."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number, self.exit_status = number, 128 + number


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self._since, self._patient = 0.0, True
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Interrupts:
        if threading.current_thread() is threading.main_thread():
            # submitit warns of a time limit or a preemption by SIGUSR2, and sees to SIGTERM itself.
            submitit = callable(signal.getsignal(signal.SIGUSR2))
            numbers = [signal.SIGINT, signal.SIGUSR2 if submitit else signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # but not under `nohup`
                numbers.append(signal.SIGHUP)
            self._before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For a wait that never looks at `received`: the first signal ends it."""
        self._patient = False
        try:
            yield
        finally:
            self._patient = True

    def _handle(self, number: int, _frame: object) -> None:
        if self.received is None:
            self.received, self._since = number, time.monotonic()
        again = number == signal.SIGINT and time.monotonic() - self._since > SAME_PRESS_SECONDS
        if again or not self._patient:
            raise Abandoned
