"""Runs jobs on this machine, each in a process of its own."""

from __future__ import annotations

import signal
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from rlplat.sweeps import job
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.launchers import forks
from rlplat.sweeps.launchers.gpus import GpuQueue
from rlplat.sweeps.pool import POLL_SECONDS, Pool
from rlplat.sweeps.sweep import Job
from rlplat.system.interrupts import Interrupts

OUTPUT = "output.log"


class LocalPool(Pool):
    def __init__(self, hydra: HydraJob | None, cores: int) -> None:
        self._hydra, self._cores, self._queue = hydra, cores, GpuQueue(cores)
        self._running: dict[Job, BaseProcess] = {}

    def cores_for(self, job: Job) -> int:
        return self._cores

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        for each in jobs:
            self._queue.add(each)
            self._admit()

    def _admit(self) -> None:
        for each, variables in self._queue.admit():
            path = each.folder.path
            self._running[each] = forks.start(
                path / OUTPUT, job.run, path, self._hydra, variables=variables
            )

    def wait(self) -> dict[Job, str]:
        self._admit()
        wait([process.sentinel for process in self._running.values()], POLL_SECONDS)
        ended = [each for each, process in self._running.items() if not process.is_alive()]
        causes = {each: _cause(self._running.pop(each).exitcode or 0) for each in ended}
        return causes | self._queue.end(ended)

    def stop(self) -> bool:
        self._queue.stop()
        for process in self._running.values():
            process.terminate()
        return True

    def close(self) -> None:
        for process in self._running.values():
            process.kill()


def _cause(status: int) -> str:
    how = (
        f"was killed by {signal.Signals(-status).name}"
        if status < 0
        else f"exited with status {status}"
    )
    return f"Its process {how}. Its last output is in {OUTPUT}."
