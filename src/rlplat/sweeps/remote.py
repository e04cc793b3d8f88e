"""Runs jobs through one of Hydra's launchers, such as Ray's or submitit's."""

from __future__ import annotations

import copy
import functools
import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from rlplat.errors import Refusal
from rlplat.interrupts import Interrupts
from rlplat.runs.compose.internals import Callbacks, result_of
from rlplat.runs.compose.overrides import parse_override, quoted
from rlplat.sweeps import job
from rlplat.sweeps.display import Display
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.sweep import Job, Schedule

log = logging.getLogger(__name__)

EXTRAS = {"hydra_ray_launcher": "ray", "hydra_submitit_launcher": "slurm"}


def is_remote(master: DictConfig) -> bool:
    target = str(master.hydra.launcher._target_)
    plugin = target.split(".")[1]
    if plugin in EXTRAS and not (
        find_spec("hydra_plugins") and find_spec(f"hydra_plugins.{plugin}")
    ):
        raise Refusal(
            f"This launcher is an extra. In the checkout: pip install '.[{EXTRAS[plugin]}]'"
        )
    return not target.endswith(".BasicLauncher")


class _FolderLoader:
    """A launcher's config loader. Jobs are composed already, so it only names each one's folder.

    `HydraJob` does the rest in the job, with the job's own settings.
    """

    def load_sweep_config(self, master: DictConfig, overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master)
        config.hydra.sweep.subdir = parse_override(overrides[0]).value()
        config.hydra.job.env_set, config.hydra.job.chdir = {}, False
        config.hydra.output_subdir = None
        return config


def run_jobs(
    schedule: Schedule,
    display: Display,
    interrupts: Interrupts,
    master: DictConfig,
    hydra: HydraJob,
    parallel: int | None,
) -> None:
    """Launches `parallel` jobs at a time or, for None, all at once."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not OmegaConf.select(master, "hydra.launcher.ray.init.address"):
        # Despite its name, this is what keeps a local Ray on loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    sweep = schedule.sweep
    master = copy.deepcopy(master)
    OmegaConf.set_readonly(master.hydra, False)
    loader: Any = _FolderLoader()
    context, task = HydraContext(loader, Callbacks()), functools.partial(job.launched, hydra)
    launcher = Plugins.instance().instantiate_launcher(context, task, master)
    cores = _cores(master)
    while batch := list(itertools.islice(_jobs(schedule), parallel)):
        first = sweep.jobs.index(batch[0])
        for each in batch:
            sweep.ready(each, cores)
            display.started(each)
        folders = (str(each.folder.path.relative_to(sweep.folder.path)) for each in batch)
        lines = [[f"hydra.sweep.subdir={quoted(name)}"] for name in folders]
        problem = "Its process ended without a word."
        try:
            with interrupts.at_once():
                for ended in launcher.launch(lines, first):
                    result_of(ended)
        except Exception as error:
            cause = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()  # without Ray's colours
            problem = f"The launcher reports {type(error).__name__}: {cause}"
        for each in batch:
            if not each.summary:
                each.folder.save_failure(problem)
            display.ended(each)
            schedule.ended(each)
    if ray := sys.modules.get("ray"):
        ray.shutdown()


def _jobs(schedule: Schedule) -> Iterator[Job]:
    while new := schedule.next_job():
        yield new


def _cores(master: DictConfig) -> Any:
    """Ray does not confine a task to the cores that it asked for, so the job is told of them."""
    asked = OmegaConf.select(master, "hydra.launcher.ray.remote.num_cpus")
    return max(1, int(asked)) if asked else OmegaConf.select(master, "hydra.launcher.cpus_per_task")
