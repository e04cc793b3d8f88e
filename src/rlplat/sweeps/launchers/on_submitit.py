"""Runs jobs through submitit, on Slurm or here, with the settings of Hydra's launchers for it.

Those launchers give up on every job when one dies, and without accounting never see it die.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from submitit.core.utils import JobPaths

from rlplat.errors import Refusal
from rlplat.storage.folder import typed
from rlplat.sweeps import job
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.launchers import sbatch, slurm
from rlplat.sweeps.launchers.demands import Demands, config_of, gpus_of
from rlplat.sweeps.launchers.gpus import GpuQueue
from rlplat.sweeps.launchers.sbatch import Settings
from rlplat.sweeps.pool import POLL_SECONDS, SHARED_SQLITE, TERMINAL_SIGNALS, Pool, deaf_children
from rlplat.sweeps.steps import so_many_jobs
from rlplat.sweeps.sweep import Job, Sweep
from rlplat.system import machine
from rlplat.system.interrupts import Interrupts
from rlplat.system.secrets import scrub
from rlplat.tracking.uri import database_of

log = logging.getLogger(__name__)

ARRAY = 1000
"""The most jobs in one submission: Slurm's `MaxArraySize` is 1001 unless it has been changed."""
ASK_SECONDS = (1.0, 30.0)
"""Between questions to Slurm: at first, and in a long sweep."""
AUTO_CORES = 4
"""For each learner that has a use for several, where its workers and threads are `auto`."""
TAIL_BYTES = 4000


class _Task(submitit.helpers.Checkpointable):
    """Submitted again as it is when its time is up, and then goes on from its checkpoint."""

    def __call__(self, path: Path, hydra: HydraJob, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would have it ignored.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINAL_SIGNALS)
        place = submitit.JobEnvironment()
        rank = place.global_rank if place.num_tasks > 1 else None
        if status := job.run_quietly(path, hydra, place.job_id, rank):
            sys.exit(status)  # Slurm's records, mail and dependencies go by this.


class _SubmititPool(Pool):
    kind: str

    def __init__(self, settings: Settings, hydra: HydraJob, sweep: Sweep) -> None:
        self._settings, self._hydra, self._sweep = settings, hydra, sweep
        self._running: dict[Job, Any] = {}
        self._refused: dict[Job, str] = {}
        try:
            self._executor(settings)
        except Exception as error:
            raise Refusal(f"submitit cannot start: {error}\nCheck hydra.launcher.") from None

    def _executor(self, settings: Settings) -> Any:
        common = {field.name for field in dataclasses.fields(BaseQueueConf)}
        named = {key if key in common else f"{self.kind}_{key}": x for key, x in settings.items()}
        folder, requeues = named.pop("submitit_folder"), f"{self.kind}_max_num_timeout"
        first = {requeues: named.pop(requeues)} if requeues in named else {}
        executor = submitit.AutoExecutor(folder, self.kind, **first)
        executor.update_parameters(**named)
        return executor

    def _submit(self, jobs: list[Job], settings: Settings, variables: dict[str, str]) -> None:
        arguments = [(each.folder.path, self._hydra, variables) for each in jobs]
        try:
            with deaf_children(*TERMINAL_SIGNALS):
                handles = self._executor(settings).map_array(_Task(), *zip(*arguments, strict=True))
            self._running.update(zip(jobs, handles, strict=True))
            scripts = {handle.paths.submission_file for handle in handles}
        except Exception as error:
            self._refused |= dict.fromkeys(jobs, job.reported("submitit", error))
            folder = JobPaths.get_first_id_independent_folder(settings["submitit_folder"])
            scripts = set(folder.glob(".submission_file_*.sh"))
        for script in scripts:  # Slurm has taken a copy, and the sweep's folder holds no secret.
            with contextlib.suppress(FileNotFoundError):
                script.write_text(scrub(script.read_text()))

    def _output_of(self, each: Job) -> Path:
        """The job is forgotten."""
        paths = self._running.pop(each).paths
        return Path(paths.stderr if paths.stderr.exists() else paths.stdout)

    def close(self) -> None:
        """The jobs do not depend on this process."""


class SubmititLocalPool(_SubmititPool):
    kind = "local"

    def __init__(self, settings: Settings, hydra: HydraJob, sweep: Sweep) -> None:
        super().__init__(settings, hydra, sweep)
        self._queue = GpuQueue(settings["cpus_per_task"] or machine.cores())
        self._gpus: dict[Job, int] = {}

    def cores_for(self, job: Job) -> int | None:
        sbatch.check(self._settings, cfg := config_of(job), on_slurm=False)
        self._gpus[job] = self._settings["gpus_per_node"] or gpus_of(cfg)
        cores: int | None = self._settings["cpus_per_task"]
        return cores

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        for each in jobs:
            self._queue.add(each, self._gpus.pop(each))
        self._admit()

    def _admit(self) -> None:
        for each, variables in self._queue.admit():  # submitit would give each the first GPUs.
            self._submit([each], self._settings, variables)

    def wait(self) -> dict[Job, str]:
        self._admit()
        time.sleep(POLL_SECONDS)
        causes, self._refused = self._refused, {}
        for each in [each for each, handle in self._running.items() if handle.done()]:
            causes[each] = "Its process was killed, or crashed." + _ending(self._output_of(each))
        return causes | self._queue.end(list(causes))

    def stop(self) -> bool:
        self._queue.stop()
        for handle in self._running.values():
            if not handle.done():
                os.kill(int(handle.job_id), signal.SIGTERM)  # Its controller passes this on.
        return True


class SlurmPool(_SubmititPool):
    kind = "slurm"

    def __init__(self, settings: Settings, hydra: HydraJob, sweep: Sweep) -> None:
        super().__init__(settings, hydra, sweep)
        sweep.manifest["slurm_clusters"] = settings["additional_parameters"].get("clusters")
        self._began = self._asked = time.monotonic()
        self._demands, self._filled = Demands(), dict[Job, Settings]()
        if database_of(sweep.manifest["tracking"]["uri"]):
            log.warning(SHARED_SQLITE)

    def cores_for(self, job: Job) -> int | None:
        if job.slurm_id:
            return None
        settings, cfg = self._settings, config_of(job)
        sbatch.check(settings, cfg, on_slurm=True)
        given = (settings["cpus_per_task"] or 0) * sbatch.tasks_of(settings)
        cores, gpus = given or AUTO_CORES * cfg.hardware.learners, sbatch.gpus_for(settings, cfg)
        demand = self._demands.in_cluster(job, cfg, gpus, cores, fixed=bool(given))
        self._filled[job] = filled = sbatch.filled(settings, demand)
        return (filled["cpus_per_task"] or 0) * filled["tasks_per_node"] or None

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        alike: dict[str, list[Job]] = {}
        for each in jobs:
            if each.slurm_id:
                folder = self._settings["submitit_folder"]
                self._running[each] = submitit.SlurmJob(folder, each.slurm_id)
            else:
                alike.setdefault(repr(self._filled[each]), []).append(each)
        arrays = [x[at : at + ARRAY] for x in alike.values() for at in range(0, len(x), ARRAY)]
        for array in arrays:
            settings = self._filled[array[0]]
            own = {
                "array_parallelism": max(1, settings["array_parallelism"] // len(arrays)),
                "srun_args": sbatch.srun_args(settings),
            }
            with slurm.outside_any_job():
                self._submit(array, settings | own, {})
            for each, handle in self._running.items():
                each.slurm_id = handle.job_id
            self._sweep.save()

    def wait(self) -> dict[Job, str]:
        time.sleep(POLL_SECONDS)
        causes, self._refused = self._refused, {}
        now, (least, most) = time.monotonic(), ASK_SECONDS
        if now - self._asked < min(max(least, (now - self._began) / 20), most):
            return causes
        try:
            states = slurm.states(self._sweep)
        except Refusal as refusal:
            log.warning("%s", refusal)
            states = {}
        self._asked = time.monotonic()
        for each, state in states.items():
            if each in self._running and state in slurm.ENDED:
                causes[each], each.slurm_id = self._cause(each, state), None
        return causes

    def _cause(self, each: Job, state: str) -> str:
        output = self._output_of(each)
        of_each_task = output.parent.glob(f"{each.slurm_id}_*_log{output.suffix}")
        if not any(slurm.ran_out_of_memory(state, _tail(x)) for x in (output, *of_each_task)):
            return f"Slurm's job {each.slurm_id} is {state}.{_ending(output)}"
        setting = sbatch.given_as(self._settings, "mem_gb") or "mem_gb"
        if had := self._filled.get(each, self._settings)["mem_gb"]:
            problem, fix = f"more than its {had:g} GiB of memory", f"={math.ceil(2 * had)}"
        else:
            problem, fix = "too much memory", "=MORE"
        cause = (
            f"Slurm killed its job {each.slurm_id} for using {problem}. "
            f"Try: rlplat resume {self._sweep.folder} hydra.launcher.{setting}{fix}"
        )
        if each.status != "finished":  # It may have had the time to call this an interruption.
            each.folder.save_failure(cause)
        return cause

    def stop(self) -> bool:
        """A lost connection to the login node must not cost the jobs their place in the queue."""
        if jobs := list(self._running):
            log.info(
                "Slurm goes on with %s. Follow them again with: rlplat resume %s\n"
                "Or stop them, each with a checkpoint: %s",
                *(so_many_jobs(len(jobs)), self._sweep.folder, slurm.cancel_command(jobs)),
            )
        return False


def _tail(output: Path) -> str:
    with contextlib.suppress(OSError), output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - TAIL_BYTES))
        return file.read().decode(errors="replace")
    return ""


def _ending(output: Path) -> str:
    if not output.exists():
        return ""
    # The last line may be only srun's own farewell.
    last = " | ".join(_tail(output).strip().splitlines()[-2:])
    return f" Its output is in {typed(output)}" + (f", and ends: {last}" if last else ".")
