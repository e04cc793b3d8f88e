"""Runs jobs through one of Hydra's launchers, such as Ray's or submitit's."""

from __future__ import annotations

import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from rlplat.errors import Refusal
from rlplat.interrupts import Interrupts
from rlplat.runs.compose import App
from rlplat.runs.compose.overrides import quoted
from rlplat.sweeps import job
from rlplat.sweeps.display import Display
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


def run_jobs(
    schedule: Schedule,
    display: Display,
    interrupts: Interrupts,
    app: App,
    master: DictConfig,
    parallel: int | None,
) -> None:
    """Launches `parallel` jobs at a time or, for None, all at once."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not OmegaConf.select(master, "hydra.launcher.ray.init.address"):
        # Despite its name, this is what keeps a local Ray on loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    sweep = schedule.sweep
    OmegaConf.set_readonly(master.hydra, False)
    master.hydra.sweep.dir = str(sweep.folder.path)
    master.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(str(sweep.folder.path))}")
    context = HydraContext(app.hydra.config_loader, Callbacks(master))
    launcher = Plugins.instance().instantiate_launcher(context, job.launched, master)
    cores = _cores(master)
    while batch := list(itertools.islice(_jobs(schedule), parallel)):
        for each in batch:
            sweep.ready(each, cores)
            display.started(each)
        folders = (str(each.folder.path.relative_to(sweep.folder.path)) for each in batch)
        problem = "Its process ended without a word."
        try:
            with interrupts.at_once():
                launcher.launch([[f"hydra.sweep.subdir={quoted(name)}"] for name in folders], 0)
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
