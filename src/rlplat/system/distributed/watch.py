"""Finds out that a learner has failed, died or been cut off, whatever the main thread is doing.

The learners write heartbeats in the store through which they met. The leader listens to all, and
the others to the leader. The first problem that anyone finds is posted there too, as is a signal.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator

from torch.distributed import Store

from rlplat.system.watchdog import Watchdog

SILENCE_SECONDS = 30
SUSPECTED_SECONDS = 3
"""The silence that is enough once a connection has broken."""
JOIN_SECONDS = 300
LOOKS_A_SECOND = 4
PROBLEM, SIGNAL = "problem", "signal"


class Watch:
    def __init__(self, store: Store, rank: int, size: int) -> None:
        """`store` must be a connection that nothing else uses, since a call to it may hang."""
        self._store, self._rank, self._size = store, rank, size
        self._heard_of = [*range(1, size)] if rank == 0 else [0]
        self._beats: dict[int, int] = {}
        self._names: dict[int, str] = {}
        self._posts: dict[str, str] = {}
        self.patience: float = SILENCE_SECONDS
        self._closing, self._wake = threading.Event(), threading.Event()
        self.all_here, self.found = threading.Event(), threading.Event()
        self.problem = ""
        """Why the run cannot go on, once `found` is set."""
        self.silent: list[int] = []
        self.deaths: Callable[[], str | None] = lambda: None
        """What the starter of the other learners knows of one that has ended."""
        self._watchdog: Watchdog | None = None
        self._threads = [
            threading.Thread(target=work, name="learners", daemon=True)
            for work in (self._keep_talking, self._keep_judging)
        ]
        for thread in self._threads:
            thread.start()

    def name_of(self, rank: int) -> str:
        return f"Learner {rank}" + self._names.get(rank, "")

    @contextlib.contextmanager
    def serving(self, watchdog: Watchdog) -> Iterator[None]:
        """Meanwhile its signals are posted, and it hears of others' signals and of any problem."""
        self._watchdog = watchdog
        try:
            yield
        finally:
            self.stop_serving()

    def stop_serving(self) -> None:
        self._watchdog = None

    def report(self, problem: str) -> None:
        """Tells the other learners. Only the first problem counts."""
        self._posts.setdefault(PROBLEM, problem)
        self._wake.set()
        self._conclude(problem)

    def suspect(self) -> None:
        self.patience = SUSPECTED_SECONDS

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        for thread in self._threads:
            thread.join(2)

    def _conclude(self, problem: str) -> None:
        if not (self.found.is_set() or self._closing.is_set()):
            self.problem = problem
            self.found.set()
            if watchdog := self._watchdog:
                watchdog.fail()

    def _keep_talking(self) -> None:
        store, looks = self._store, 0
        try:
            store.set(f"name/{self._rank}", f" (process {os.getpid()} on {socket.gethostname()})")
            while not self._closing.is_set():
                if looks % LOOKS_A_SECOND == 0 or not self.all_here.is_set():
                    self._exchange_beats()
                self._exchange_posts()
                self._wake.wait(1 / LOOKS_A_SECOND)
                self._wake.clear()
                looks += 1
            self._exchange_posts()
        except (RuntimeError, OSError):  # The store is on the leader's host.
            self._conclude(f"{self.name_of(0)} has died, or is cut off.")

    def _exchange_beats(self) -> None:
        store = self._store
        store.add(f"beats/{self._rank}", 1)
        for rank in self._heard_of:
            if beats := store.add(f"beats/{rank}", 0):
                self._beats[rank] = beats
        for rank in {*self._beats, self._rank} - self._names.keys():
            self._names[rank] = store.get(f"name/{rank}").decode()
        if not self.all_here.is_set() and store.check([f"name/{x}" for x in range(self._size)]):
            self.all_here.set()

    def _exchange_posts(self) -> None:
        store, watchdog = self._store, self._watchdog
        if watchdog and watchdog.received:
            self._posts.setdefault(SIGNAL, str(watchdog.received))
        for key, text in list(self._posts.items()):
            store.compare_set(key, "", text)
        if watchdog and not watchdog.received and store.check([SIGNAL]):
            watchdog.pass_on(int(store.get(SIGNAL)))
        if store.check([PROBLEM]):
            self._conclude(store.get(PROBLEM).decode())

    def _keep_judging(self) -> None:
        """It counts its own looks, and not the clock: every learner may have been paused."""
        quiet, last = dict.fromkeys(self._heard_of, 0), dict(self._beats)
        while not (self._closing.wait(1 / LOOKS_A_SECOND) or self.found.is_set()):
            beats = dict(self._beats)
            quiet = {
                rank: (x + 1) * (beats.get(rank) == last.get(rank)) for rank, x in quiet.items()
            }
            last = beats
            limits = {rank: self.patience if rank in beats else JOIN_SECONDS for rank in quiet}
            self.silent = [rank for rank, x in quiet.items() if x > limits[rank] * LOOKS_A_SECOND]
            if death := self.deaths():
                self.report(death)
            elif self.silent:
                self.report(self._silence_of(self.silent))

    def _silence_of(self, ranks: list[int]) -> str:
        who = self.name_of(ranks[0]) + f" and {len(ranks) - 1} more" * (len(ranks) > 1)
        if ranks[0] not in self._beats:
            return (
                f"{who} did not join within {JOIN_SECONDS} s.\nStart the same command on every "
                "host, and see that each can reach the first."
            )
        return f"{who} has died, or is cut off: nothing was heard for {self.patience} s."
