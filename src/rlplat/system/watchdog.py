"""Sees to it that a signalled run stops in seconds, whatever its main thread is busy with."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from rlplat.system.interrupts import Abandoned, Interrupts

log = logging.getLogger(__name__)

GRACE_SECONDS = 2.0
"""For the run to reach a safe moment by itself, and as long again for it to be made to."""
CLOSING_SECONDS = 8.0
"""After the checkpoint, for callbacks and environments to close."""
LOOK_SECONDS = 0.05
FAILURE = 255
"""In the place of a signal's number."""


class Watchdog(Interrupts):
    """It asks, then raises `Abandoned` in the main thread, and at last acts in its place.

    Python runs a signal's handler only between the main thread's instructions, so the watchdog's
    own thread learns of signals through the wake-up descriptor.
    """

    def __init__(self) -> None:
        super().__init__()
        self.last_resort: Callable[[], object] = lambda: None
        """Saves the run, from the watchdog's thread, when the main thread does not answer."""
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._deadline, self._shields = 0.0, 0
        self._overdue = self._nudged = self._over = self._failed = False

    def __enter__(self) -> Self:
        super().__enter__()
        if self._before:
            self._heard, self._told = os.pipe()
            os.set_blocking(self._told, False)
            self._wakeup_before = signal.set_wakeup_fd(self._told, warn_on_full_buffer=False)
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over = True
        if self._before:
            os.write(self._told, b"\0")
            self._thread.join()
            self._give_back()
            os.close(self._heard)
            os.close(self._told)

    def _give_back(self) -> None:
        signal.set_wakeup_fd(self._wakeup_before)
        super()._give_back()

    def pass_on(self, number: int) -> None:
        """Acts on a signal that another of the run's learners has had."""
        self._note(number)
        self._tell(number)

    def fail(self) -> None:
        """Ends a run that has lost a learner in the same steps as a signalled one."""
        self._failed = True
        self._tell(FAILURE)

    def _tell(self, number: int) -> None:
        if self._before and not self._over:
            os.write(self._told, bytes([number]))

    def keep_listening(self) -> None:
        """Takes the signals back, should an environment have put its own handlers in place."""
        for number in self._before:
            signal.signal(number, self._handle)
        if self._before:
            signal.set_wakeup_fd(self._told, warn_on_full_buffer=False)

    @contextlib.contextmanager
    def shield(self) -> Iterator[None]:
        """For saving: it takes the time that it needs, unless Ctrl-C is pressed again."""
        self._shields += 1
        try:
            yield
        finally:
            if self.received is not None or self._failed:
                self._deadline, self._nudged = time.monotonic() + CLOSING_SECONDS, False
            self._shields -= 1

    def _handle(self, number: int, frame: object) -> None:
        if not self._overdue:
            return super()._handle(number, frame)
        self._overdue = False
        if not (self._shields or self._over):
            raise Abandoned

    def _next_signal(self, seconds: float | None) -> int | None:
        if select.select([self._heard], [], [], seconds)[0]:
            number = os.read(self._heard, 1)[0]
            return number if number in (*self._before, self.received, FAILURE) else None
        return None

    def _watch(self) -> None:
        while not (number := self._next_signal(None)):
            if self._over:
                return
        self._deadline = max(self._deadline, time.monotonic() + GRACE_SECONDS)
        if number != FAILURE:
            self._note(number)
            # On a thread of its own, since a full pipe would hold it up.
            message = f"{signal.Signals(number).name}: stopping, after a checkpoint."
            threading.Thread(target=log.info, args=(message,), daemon=True).start()
        while not self._over:
            self._next_signal(LOOK_SECONDS)
            if self._over or self._shields or time.monotonic() < self._deadline:
                continue
            if self._nudged:
                return self._take_over(number)
            self._overdue = self._nudged = True
            self._deadline = time.monotonic() + GRACE_SECONDS
            nudge = number if number in self._before else signal.SIGTERM
            signal.pthread_kill(threading.main_thread().ident or 0, nudge)

    def _take_over(self, number: int) -> None:
        self.last_resort()
        if number == signal.SIGINT:  # The process may be a notebook's, with other work in it.
            log.warning("The run is stuck, and has been saved. Ctrl-C again ends the process.")
            while not (self._over or self._next_signal(LOOK_SECONDS)):
                pass
        if not self._over:
            os._exit(1 if number == FAILURE else 128 + number)
