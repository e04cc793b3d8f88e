"""Runs jobs on this machine, each in a process of its own."""

from __future__ import annotations

import contextlib
import os
import signal
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from rlplat.interrupts import Interrupts
from rlplat.sweeps import forks, job
from rlplat.sweeps.display import Display
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.sweep import Job, Schedule

OUTPUT = "output.log"


def run_jobs(
    schedule: Schedule,
    display: Display,
    interrupts: Interrupts,
    parallel: int,
    cores: int,
    hydra: HydraJob | None,
) -> None:
    running: dict[BaseProcess, Job] = {}
    warned = False
    try:
        while True:
            while (
                len(running) < parallel and not interrupts.received and (new := schedule.next_job())
            ):
                schedule.sweep.ready(new, cores)
                path = new.folder.path
                running[forks.start(path / OUTPUT, job.run, path, hydra)] = new
                display.started(new)
            if not running:
                return
            if interrupts.received and not warned:
                warned = True
                _signal(running, signal.SIGTERM)
            wait([process.sentinel for process in running], timeout=0.2)
            for process in [process for process in running if not process.is_alive()]:
                ended = running.pop(process)
                if not ended.summary and not interrupts.received:
                    ended.folder.save_failure(_cause(process.exitcode or 0))
                display.ended(ended)
                schedule.ended(ended)
    finally:
        _signal(running, signal.SIGKILL)


def _signal(running: dict[BaseProcess, Job], number: int) -> None:
    for process in running:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(str(process.pid)), number)


def _cause(status: int) -> str:
    how = (
        f"was killed by {signal.Signals(-status).name}"
        if status < 0
        else f"exited with status {status}"
    )
    return f"Its process {how}. Its last output is in {OUTPUT}."
