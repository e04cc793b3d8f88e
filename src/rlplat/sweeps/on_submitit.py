"""Runs jobs through submitit, on Slurm or here, with the settings of Hydra's launchers for it.

Those launchers give up on every job when one dies, and without accounting never see it die.
"""

from __future__ import annotations

import dataclasses
import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from rlplat.errors import Refusal
from rlplat.interrupts import Interrupts
from rlplat.storage.folder import typed
from rlplat.sweeps import job, slurm
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.pool import POLL_SECONDS, TERMINAL_SIGNALS, Pool, deaf_children
from rlplat.sweeps.steps import so_many_jobs
from rlplat.sweeps.sweep import Job, Sweep

log = logging.getLogger(__name__)

ARRAY = 1000
"""The most jobs in one submission: Slurm's `MaxArraySize` is 1001 unless it has been changed."""
ASK_SECONDS = (1.0, 30.0)
"""Between questions to Slurm: at first, and in a long sweep."""


class _Task(submitit.helpers.Checkpointable):
    """Submitted again as it is when its time is up, and then goes on from its checkpoint."""

    def __call__(self, path: Path, hydra: HydraJob) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would have it ignored.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINAL_SIGNALS)
        if status := job.run_quietly(path, hydra, submitit.JobEnvironment().job_id):
            sys.exit(status)  # Slurm's records, mail and dependencies go by this.


class SubmititPool(Pool):
    kind = "local"

    def __init__(self, settings: dict[str, Any], hydra: HydraJob, sweep: Sweep) -> None:
        self.cores, self._hydra, self._sweep = settings.get("cpus_per_task"), hydra, sweep
        common = {field.name for field in dataclasses.fields(BaseQueueConf)}
        named = {key if key in common else f"{self.kind}_{key}": x for key, x in settings.items()}
        self._folder, requeues = named.pop("submitit_folder"), f"{self.kind}_max_num_timeout"
        first = {requeues: named.pop(requeues)} if requeues in named else {}
        try:
            self._executor = submitit.AutoExecutor(self._folder, self.kind, **first)
            self._executor.update_parameters(**named)
        except Exception as error:
            raise Refusal(f"submitit cannot start: {error}\nCheck hydra.launcher.") from None
        self._running: dict[Job, Any] = {}
        self._refused: dict[Job, str] = {}

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        for first in range(0, len(jobs), ARRAY):
            array = jobs[first : first + ARRAY]
            paths = [each.folder.path for each in array]
            try:
                with deaf_children(*TERMINAL_SIGNALS):
                    handles = self._executor.map_array(_Task(), paths, [self._hydra] * len(paths))
                self._running.update(zip(array, handles, strict=True))
            except Exception as error:
                self._refused |= dict.fromkeys(array, job.reported("submitit", error))

    def wait(self) -> dict[Job, str]:
        time.sleep(POLL_SECONDS)
        causes, self._refused = self._refused, {}
        for each, how in self._ended().items():
            paths = self._running.pop(each).paths
            output = paths.stderr if paths.stderr.exists() else paths.stdout
            causes[each] = how + _last_words(output)
        return causes

    def _ended(self) -> dict[Job, str]:
        ended = [each for each, handle in self._running.items() if handle.done()]
        return dict.fromkeys(ended, "Its process was killed, or crashed.")

    def stop(self) -> bool:
        for handle in self._running.values():
            if not handle.done():
                os.kill(int(handle.job_id), signal.SIGTERM)  # Its controller passes this on.
        return True

    def close(self) -> None:
        """The jobs do not depend on this process."""


class SlurmPool(SubmititPool):
    kind = "slurm"

    def __init__(self, settings: dict[str, Any], hydra: HydraJob, sweep: Sweep) -> None:
        super().__init__(settings, hydra, sweep)
        sweep.manifest["slurm_clusters"] = settings["additional_parameters"].get("clusters")
        self._began = self._asked = time.monotonic()

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        for each in jobs:
            if each.slurm_id:
                self._running[each] = submitit.SlurmJob(self._folder, each.slurm_id)
        super().start([each for each in jobs if not each.slurm_id], interrupts)
        for each, handle in self._running.items():
            each.slurm_id = handle.job_id
        self._sweep.save()

    def _ended(self) -> dict[Job, str]:
        now, (least, most) = time.monotonic(), ASK_SECONDS
        if now - self._asked < min(max(least, (now - self._began) / 20), most):
            return {}
        states, self._asked = slurm.states(self._sweep), time.monotonic()
        causes = {}
        for each, state in states.items():
            if each in self._running and state in slurm.ENDED:
                causes[each], each.slurm_id = f"Slurm's job {each.slurm_id} is {state}.", None
        return causes

    def stop(self) -> bool:
        """A lost connection to the login node must not cost the jobs their place in the queue."""
        if jobs := list(self._running):
            log.info(
                "Slurm goes on with %s. Follow them again with: rlplat resume %s\n"
                "Or stop them, each with a checkpoint: %s",
                *(so_many_jobs(len(jobs)), self._sweep.folder, slurm.cancel_command(jobs)),
            )
        return False


def _last_words(output: Path) -> str:
    if not output.exists():
        return ""
    # The last line may be only srun's own farewell.
    last = " | ".join(output.read_text(errors="replace").strip().splitlines()[-2:])
    return f" Its output is in {typed(output)}" + (f", and ends: {last}" if last else ".")
