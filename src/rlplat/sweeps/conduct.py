"""A whole sweep: plan, check, run, report. A resume goes the same way, with fewer jobs."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rlplat.errors import Refusal, RunFailed
from rlplat.runs import launch
from rlplat.runs.closing import ui_command
from rlplat.runs.compose import App
from rlplat.runs.compose.internals import Callbacks
from rlplat.runs.compose.jobs import hydra_callbacks
from rlplat.storage import approvals
from rlplat.storage.folder import RunFolder
from rlplat.sweeps import repair
from rlplat.sweeps.checks import check_jobs
from rlplat.sweeps.command import admit_command, arguments_of, remember_command
from rlplat.sweeps.display import Display, closing_table, outcome_of
from rlplat.sweeps.grid import Planned, master_of, plan_grid
from rlplat.sweeps.hydra_job import HydraJob, acts_on_jobs
from rlplat.sweeps.launchers import forks, remote, slurm
from rlplat.sweeps.launchers.demands import cores_of
from rlplat.sweeps.launchers.local import LocalPool
from rlplat.sweeps.pool import Pool, run_jobs
from rlplat.sweeps.seeds import add_seeds, split_seeds
from rlplat.sweeps.steps import counted, so_many_jobs
from rlplat.sweeps.sweep import ROUNDS, UNFINISHED, Job, Schedule, Sweep
from rlplat.system import machine
from rlplat.system.console import out, quiet_libraries
from rlplat.system.imports import search_also
from rlplat.system.interrupts import Abandoned, Interrupted, Interrupts
from rlplat.system.units import MIB

if TYPE_CHECKING:
    from rlplat.sweeps.search.space import SearchSpace

log = logging.getLogger(__name__)

PBT = "rlplat.sweeps.pbt.population.Population"
JOB_MEMORY = 300 * MIB
"""What a job takes beyond its plan, as it writes to the pages that it shares with the server."""


class _Hydra(NamedTuple):
    app: App
    master: DictConfig
    callbacks: Callbacks


def _plan(app: App, master: DictConfig) -> tuple[list[Planned], int]:
    """The jobs, or a search's extremes, all checked; and the most memory that one needs."""
    search_also(app.working_folder)
    is_remote, ranges = remote.is_remote(master), _ranges(app, master)
    planned = ranges.extremes() if ranges else plan_grid(app, master)
    if len({(each.cfg.tracking.uri, each.cfg.tracking.experiment) for each in planned}) > 1:
        raise Refusal(
            "A sweep's jobs share one parent run, so they cannot vary tracking settings, "
            "apart from tracking.name and tracking.tags."
        )
    remote.check_launcher(master, [each.cfg for each in planned])
    folder = RunFolder(master.hydra.sweep.dir)
    launch.require_unused(folder)
    log.info("Checking %s.", "the ranges" if ranges else so_many_jobs(len(planned)))
    return planned, check_jobs(planned, folder, here=not is_remote)


def check(app: App) -> None:
    """Refuses whatever `start` would, and trains nothing."""
    master = master_of(app)
    hydra_callbacks(master, app.working_folder)
    _plan(app, master)


def start(app: App) -> None:
    master = master_of(app)
    callbacks = hydra_callbacks(master, app.working_folder)
    planned, memory = _plan(app, master)
    folder, ranges = RunFolder(master.hydra.sweep.dir), _ranges(app, master)
    with folder.locked():
        launch.require_unused(folder)
        manifest = {
            "arguments": app.arguments,
            "working_folder": str(app.working_folder),
            "needs_hydra": remote.is_remote(master) or ranges is not None or acts_on_jobs(master),
            "parallel_jobs": planned[0].cfg.hardware.parallel_jobs,
            "job_memory": memory,
            "job_cores": max(cores_of(each.cfg) for each in planned),
            "jobs": [],
        }
        approvals.approve_folder(app.working_folder)
        names = [line for each in planned for line in arguments_of(each.name)]
        remember_command(app.working_folder, dict.fromkeys([*app.arguments, *names]))
        sweep = Sweep(folder, manifest)
        sweep.share_tracking([vars(each.cfg.tracking) for each in planned])
        for each in counted("Folders made", [] if ranges else planned):
            sweep.add(*each)
        sweep.save()
        _conduct(sweep, list(sweep.jobs), _Hydra(app, master, callbacks))


def resume(path: Path, overrides: Sequence[str]) -> None:
    folder = RunFolder(path)
    with folder.locked():
        sweep, hydra = repair.open_sweep(folder), None
        manifest = sweep.manifest
        if (queued := slurm.find_queued(sweep)) and overrides:
            raise Refusal(
                f"Slurm still has {so_many_jobs(len(queued))} of this sweep, so it cannot change.\n"
                f"Follow them with: rlplat resume {folder}\n"
                f"Or first stop them, each with a checkpoint: {slurm.cancel_command(queued)}"
            )
        seeds, overrides = split_seeds(overrides)
        is_search, ranges = (folder.path / "study.db").exists(), None
        for_jobs = [line for line in overrides if not line.lstrip("+~").startswith("hydra")]
        if manifest["needs_hydra"] or len(for_jobs) < len(overrides):
            admit_command(manifest)
            app = App([*manifest["arguments"], *overrides], Path(manifest["working_folder"]))
            master = master_of(app, folder)
            hydra = _Hydra(app, master, hydra_callbacks(master, app.working_folder))
            ranges = _ranges(app, master)  # Refused here, before the arguments are kept.
            is_search = ranges is not None
            if (ROUNDS in manifest) != (master.hydra.sweeper._target_ == PBT) and sweep.jobs:
                raise Refusal("A sweep cannot change to or from hydra/sweeper=pbt. Start another.")
        if seeds and is_search:
            more = "total_steps" if ROUNDS in manifest else "hydra.sweeper.n_trials"
            raise Refusal(
                f"{folder} is a search, whose trials take no more seeds.\n"
                f"To search on: rlplat resume {folder} {more}=N\n"
                "For seeds of the best one: "
                f"rlplat train -m --config-dir {folder} --config-name best "
                f"seed={','.join(map(str, seeds))}"
            )
        if ranges:
            ranges.reopen(sweep)
        waiting = repair.revive_jobs(sweep, for_jobs)
        if overrides:
            remember_command(manifest["working_folder"], App(overrides).arguments)
        if hydra:
            manifest |= {"arguments": hydra.app.arguments, "needs_hydra": True}
        sweep.save()
        if seeds:
            waiting += add_seeds(sweep, seeds, here=not (hydra and remote.is_remote(hydra.master)))
            sweep.save()
        _conduct(sweep, waiting, hydra)


def _ranges(app: App, master: DictConfig) -> SearchSpace | None:
    if master.hydra.sweeper._target_.endswith(".BasicSweeper"):
        return None
    if master.hydra.sweeper._target_ == PBT:
        from rlplat.sweeps.pbt.population import PopulationRanges

        return PopulationRanges(app, master)
    if master.hydra.sweeper._target_ != "rlplat.sweeps.search.study.Search":
        raise Refusal("rlplat sweeps with hydra/sweeper=basic, optuna or pbt.")
    from rlplat.sweeps.search.study import Ranges

    return Ranges(app, master)


def _parallel_jobs(manifest: dict[str, Any], jobs: int) -> int:
    if manifest["parallel_jobs"] != "auto":
        return max(1, min(jobs, manifest["parallel_jobs"]))
    by_memory = machine.free_memory() // (manifest["job_memory"] + JOB_MEMORY)
    return int(max(1, min(jobs, by_memory, machine.cores() // manifest["job_cores"])))


def _conduct(sweep: Sweep, waiting: list[Job], hydra: _Hydra | None) -> None:
    manifest, ranges, hydra_job = sweep.manifest, None, None
    if hydra:
        app, master, callbacks = hydra
        HydraConfig.instance().set_config(master)  # Planning has left a job's there.
        callbacks.on_multirun_start(config=master, config_name=app.name)
        ranges, hydra_job = _ranges(app, master), HydraJob(master, callbacks, app.working_folder)
    sweep.ranked = ranges is not None
    schedule = ranges.schedule(sweep, waiting) if ranges else Schedule(sweep, waiting)
    total, left = schedule.total, schedule.total - schedule.done
    parallel = _parallel_jobs(manifest, schedule.most_at_once)
    pool: Pool
    if left and hydra_job and remote.is_remote(master):
        log.info("%d of %d jobs to launch, in %s", left, total, sweep.folder)
        pool = remote.open_pool(master, hydra_job, sweep)  # Ray takes SIGTERM, so before we do.
        if manifest["parallel_jobs"] == "auto" and not schedule.learns:
            parallel = schedule.most_at_once
    else:
        log.info("%d of %d jobs to run, %d at a time, in %s", left, total, parallel, sweep.folder)
        pool = LocalPool(hydra_job, max(1, machine.cores() // parallel))
        if left:
            forks.warm_up()
    with Interrupts() as interrupts, quiet_libraries():
        with contextlib.closing(pool):
            from rlplat.sweeps.record import Record

            record = Record(sweep, schedule)
            with contextlib.suppress(Abandoned), Display(schedule) as display:
                run_jobs(schedule, display, interrupts, pool, parallel)
        out.print()
        out.print(closing_table(sweep))
        schedule.conclude()
        failed = [each for each in sweep.jobs if each.status in ("failed", "skipped")]
        unfinished = any(each.status in UNFINISHED for each in sweep.jobs)
        unfinished |= schedule.has_more
        record.close(
            "interrupted" if unfinished else "failed" if failed else "finished",
            report=not interrupts.received,
        )
    if hydra and not (interrupts.received and unfinished):
        HydraConfig.instance().set_config(master)
        callbacks.on_multirun_end(config=master, config_name=app.name)
    out.print(f"  See the curves:  {ui_command(manifest['tracking']['uri'])}")
    if failed or unfinished:
        out.print(f"  Continue:        rlplat resume {sweep.folder}")
    if interrupts.received and unfinished:
        raise Interrupted(interrupts.received)
    if failed or unfinished:
        causes = [
            f"{each.name} ({each.folder}) {outcome_of(each)}"
            for each in sweep.jobs
            if each.status not in ("finished", "pruned")
        ]
        raise RunFailed(
            "\n".join([f"{len(causes)} of {len(sweep.jobs)} jobs did not finish.", *causes])
        )
