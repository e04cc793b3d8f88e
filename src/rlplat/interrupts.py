"""Turns SIGTERM and Ctrl-C into a request to stop, which a run honours at a safe moment."""

from __future__ import annotations

import logging
import signal
import threading
import time
from typing import Any

log = logging.getLogger(__name__)

SAME_PRESS_SECONDS = 1.0
"""A terminal, `make` and `timeout` may each pass on the same signal."""


class Abandoned(BaseException):
    """A second Ctrl-C: stop now, without waiting for a checkpoint."""


class Interrupted(KeyboardInterrupt):
    """Raised once a run that was signalled has saved its work."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self._since = 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Interrupts:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # but not under `nohup`
                numbers.append(signal.SIGHUP)
            self._before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _frame: object) -> None:
        if self.received is None:
            self.received, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > SAME_PRESS_SECONDS:
            raise Abandoned
