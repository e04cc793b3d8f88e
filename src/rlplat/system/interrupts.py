"""Turns signals that would end the process into a request to stop, honoured at a safe moment."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

SAME_PRESS_SECONDS = 1.0
"""A terminal, `make` and `timeout` may each pass on the same signal."""
ALWAYS = (signal.SIGINT, signal.SIGTERM)
IF_FATAL = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
"""Taken unless they are ignored, as under `nohup`, or the program has its own use for them."""

_listening: list[Interrupts] = []
_forking = threading.local()


class Abandoned(BaseException):
    """Ends whatever the main thread is doing, because it cannot be waited for."""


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

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = {*ALWAYS, *(n for n in IF_FATAL if signal.getsignal(n) == signal.SIG_DFL)}
            if callable(signal.getsignal(signal.SIGUSR2)):  # submitit's warning of a time limit
                numbers.add(signal.SIGUSR2)
            self._before = {number: signal.signal(number, self._handle) for number in numbers}
            _listening.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back()

    def _give_back(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self in _listening:
            _listening.remove(self)

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For a wait that never looks at `received`: the first signal ends it."""
        self._patient = False
        try:
            yield
        finally:
            self._patient = True

    def _note(self, number: int) -> bool:
        """Returns whether this is Ctrl-C, pressed again."""
        if self.received is None:
            self._since, self.received = time.monotonic(), number
        if number == signal.SIGUSR2:  # After SIGTERM too, it is submitit's word to requeue.
            self.received = number
        return number == signal.SIGINT and time.monotonic() - self._since > SAME_PRESS_SECONDS

    def _handle(self, number: int, _frame: object) -> None:
        if self._note(number) or not self._patient:
            raise Abandoned


def _before_fork() -> None:
    """Or a signal to the child, before it has its own handlers, would be taken for ours."""
    ours = {number for interrupts in _listening for number in interrupts._before}
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, ours)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    """A process that an environment forks answers to signals as if rlplat were not there."""
    for interrupts in _listening[::-1]:
        interrupts._give_back()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
