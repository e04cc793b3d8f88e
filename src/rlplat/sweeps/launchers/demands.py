"""What a job needs of the place where it runs: cores, memory and GPUs."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, NamedTuple

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.sweeps.checks import kind_of
from rlplat.sweeps.launchers import forks
from rlplat.sweeps.sweep import Job
from rlplat.system.console import quiet_libraries
from rlplat.system.units import MIB, format_size

log = logging.getLogger(__name__)

GIB = 1024 * MIB
MARGIN = 1.25
RANK_MEMORY = 2 * GIB
"""Beyond the plan: the libraries, and the compiler while it runs. CUDA's take as much again."""
CUDA_CONTEXT = 600 * MIB
"""What each process takes of a GPU before its first tensor."""
UNPLANNED = 16 * GIB


class Demand(NamedTuple):
    """What to ask a cluster for, over all of a job's learners."""

    cores: int
    memory: int
    gpus: int


def config_of(job: Job) -> Config:
    return job.folder.adopt(job.folder.read_config())


def cores_of(cfg: Config) -> int:
    """Those that its learners keep busy, where `auto` counts as one."""
    hardware = cfg.hardware
    threads, workers = (
        n if isinstance(n, int) else 1 for n in (hardware.threads, hardware.num_workers)
    )
    at_once = cfg.agent.asynchronous and threads > 1  # Otherwise one side mostly waits.
    return hardware.learners * (threads + workers if at_once else max(threads, workers))


def gpus_of(cfg: Config, on_offer: int = 0) -> int:
    """One for each learner. `hardware.device=auto` takes them if a host has enough `on_offer`."""
    device, learners = cfg.hardware.device, cfg.hardware.learners
    if device == "auto":
        return learners * (learners <= on_offer and not cfg.agent.cpu_only)
    return 0 if device == "cpu" else learners


def require_gpus(cfg: Config, given: float | None, setting: str) -> None:
    """`given` is how many the launcher's `setting` asks for in all, if it is set."""
    device, learners = cfg.hardware.device, cfg.hardware.learners
    if 0 < int(device.partition(":")[2] or 0) >= (given or 0):
        raise Refusal(
            f"A job sees only the GPUs that it is given, so it has no {device}.\n"
            "Try hardware.device=cuda."
        )
    if given is not None and given <= learners - 1 and gpus_of(cfg, learners if given else 0):
        raise Refusal(
            f"A job with hardware.learners={learners} needs a GPU for each, and "
            f"hydra.launcher.{setting} gives it {given:g}.\nTry hardware.device=cuda "
            f"hydra.launcher.{setting}=null, which asks for what each job uses."
        )


class Demands:
    """Plans each size of job once, by its preflight, in a process of its own."""

    def __init__(self) -> None:
        self._plans: dict[str, dict[str, Any]] = {}

    def in_cluster(self, job: Job, cfg: Config, gpus: int, cores: int, fixed: bool) -> Demand:
        """The job is offered `cores`. Unless those are `fixed`, it asks for what it would use."""
        learners, least = cfg.hardware.learners, cores_of(cfg)
        cores = cores if fixed else max(cores, least)
        if not (plan := self._plan(job, cfg, cores, elsewhere=True)):
            return Demand(cores, UNPLANNED, gpus)
        memory = int(MARGIN * plan["memory"]) + RANK_MEMORY * (learners + gpus)
        return Demand(cores if fixed or plan["cores"] > least else least, memory, gpus)

    def on_each_gpu(self, job: Job, cfg: Config, cores: int) -> int:
        """Bytes, on this machine."""
        plan = self._plan(job, cfg, cores, elsewhere=False)
        return int(MARGIN * plan["gpu_memory"]) + CUDA_CONTEXT if plan else UNPLANNED

    def _plan(self, job: Job, cfg: Config, cores: int, elsewhere: bool) -> dict[str, Any]:
        """Empty if it cannot be made here. The job may still run where it is sent."""
        key = repr((_size_of(cfg), cores))
        if key not in self._plans:
            self._plans[key] = plan = forks.ask(_preflight, cfg, job.folder.path, cores, elsewhere)
            if "memory" not in plan:
                log.warning(
                    "The memory of the job %s cannot be planned here, so it is taken as %s. %s",
                    *(job.name, format_size(UNPLANNED), plan.pop("refusal", "")),
                )
        return self._plans[key]


def _size_of(cfg: Config) -> dict[str, Any]:
    """Equal for jobs that differ only in rates and the like, as a search's trials may."""
    kind = kind_of(cfg)
    agent = {key: x for key, x in kind["agent"].items() if not isinstance(x, float)}
    return kind | {"agent": agent | {"schedules": None}}


def _preflight(cfg: Config, folder: Path, cores: int, elsewhere: bool) -> dict[str, Any]:
    from rlplat.runs import preflight

    hardware = cfg.hardware
    if elsewhere:  # This host may have no GPU and no compiler.
        hardware.device, hardware.precision, hardware.compile = "cpu", 32, False
    try:
        with quiet_libraries():
            plan = preflight.check(cfg, folder, cores, resuming=True, elsewhere=elsewhere)
    except Refusal as refusal:
        return {"refusal": str(refusal)}
    return {"memory": plan.memory, "gpu_memory": plan.gpu_memory, "cores": cores_of(cfg)}
