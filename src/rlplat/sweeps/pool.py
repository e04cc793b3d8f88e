"""Keeps a schedule's jobs running, wherever they run. Each job ends by itself."""

from __future__ import annotations

import contextlib
import itertools
import signal
from collections.abc import Iterator
from typing import Protocol

from rlplat.errors import Refusal
from rlplat.sweeps.display import Display
from rlplat.sweeps.sweep import Job, Schedule
from rlplat.system.interrupts import Interrupts

POLL_SECONDS = 0.2
TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGHUP)
SHARED_SQLITE = (
    "The jobs log to a SQLite file, which is not safe on a network file system.\n"
    "With several hosts, set tracking.uri to an MLflow server."
)


class Pool(Protocol):
    """A place where jobs run."""

    def cores_for(self, job: Job) -> int | None:
        """Its share on each host, where the pool does not confine it. Asked before each start."""

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None: ...

    def wait(self) -> dict[Job, str]:
        """Waits a moment. Gives the jobs that have ended, and why, should one have no summary."""

    def stop(self) -> bool:
        """Asks the jobs to save and end. False if they go on without the sweep instead."""

    def close(self) -> None: ...


def run_jobs(
    schedule: Schedule, display: Display, interrupts: Interrupts, pool: Pool, parallel: int
) -> None:
    running, stopping = 0, False
    problem: Exception | None = None

    def end(job: Job) -> None:
        display.ended(job)
        schedule.ended(job)

    while True:
        if interrupts.received and not stopping:
            stopping = True
            if not pool.stop():
                break
        batch = []
        try:
            room = 0 if problem or stopping else parallel - running
            for job in itertools.islice(iter(schedule.next_job, None), room):
                try:
                    schedule.sweep.ready(job, pool.cores_for(job))
                except Refusal as refusal:
                    job.problem = str(refusal)
                display.started(job)
                batch.append(job)
                if interrupts.received:
                    break
        except (Refusal, OSError) as error:
            problem = error  # No more are started, and those that run may finish.
        for job in [job for job in batch if job.problem]:
            end(job)
        if started := [job for job in batch if not job.problem]:
            pool.start(started, interrupts)
            running += len(started)
        if not (running or batch):
            break
        for job, cause in pool.wait().items():
            running -= 1
            if not job.summary and not interrupts.received:
                job.folder.save_failure(cause)
            end(job)
    if problem:
        raise problem


@contextlib.contextmanager
def deaf_children(*numbers: signal.Signals) -> Iterator[None]:
    """Processes started here never get these signals, which would make them kill their jobs."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
