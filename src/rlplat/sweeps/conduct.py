"""A whole sweep: plan, check, run, report. A resume goes the same way, with fewer jobs."""

from __future__ import annotations

import contextlib
import copy
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.types import RunMode
from omegaconf import DictConfig

from rlplat.config import Config
from rlplat.console import out, quiet_libraries
from rlplat.errors import Refusal, RunFailed
from rlplat.interrupts import Abandoned, Interrupted, Interrupts
from rlplat.runs import launch
from rlplat.runs.closing import ui_command
from rlplat.runs.compose import App
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder
from rlplat.sweeps import forks, job, local, remote
from rlplat.sweeps.display import Display, closing_table, outcome_of
from rlplat.sweeps.grid import plan_grid
from rlplat.sweeps.sweep import Schedule, Sweep
from rlplat.units import MIB
from rlplat.workers import machine

if TYPE_CHECKING:
    from rlplat.sweeps.search import Ranges

log = logging.getLogger(__name__)

JOB_MEMORY = 300 * MIB
"""What a job takes beyond its plan, as it writes to the pages that it shares with the server."""


def start(app: App) -> None:
    master = app.compose(app.overrides, RunMode.MULTIRUN)
    is_remote, ranges = remote.is_remote(master), _ranges(app, master)
    planned = ranges.extremes() if ranges else plan_grid(app, master)
    if len({(each.cfg.tracking.uri, each.cfg.tracking.experiment) for each in planned}) > 1:
        raise Refusal("A sweep's jobs share one parent run, so they cannot vary tracking settings.")
    with app.plain_errors():
        folder = RunFolder(str(master.hydra.sweep.dir))
    launch.require_unused(folder)
    log.info(
        "Checking %s.", "the ranges" if ranges else f"{len(planned)} job{'s' * (len(planned) > 1)}"
    )
    configs = {each.name: each.cfg for each in planned}
    memory = _check(configs, folder, here=not is_remote)
    with folder.locked():
        launch.require_unused(folder)
        manifest = {
            "arguments": app.arguments,
            "working_folder": str(Path.cwd()),
            "tracking": vars(planned[0].cfg.tracking),
            "needs_hydra": is_remote or ranges is not None,
            "parallel_jobs": planned[0].cfg.hardware.parallel_jobs,
            "job_memory": memory,
            "job_cores": max(map(_cores_asked, configs.values())),
            "jobs": [],
        }
        sweep = Sweep(folder, manifest)
        for each in () if ranges else planned:
            sweep.add(*each)
        sweep.save()
        _conduct(sweep, list(sweep.jobs), app, master)


def resume(path: Path, overrides: Sequence[str]) -> None:
    folder = RunFolder(path)
    with folder.locked():
        sweep, app, master = Sweep.open(folder), None, None
        manifest = sweep.manifest
        for_hydra = [line for line in overrides if line.startswith("hydra")]
        for_jobs = [line for line in overrides if line not in for_hydra]
        configs = [launch.resumed_config(each.folder, for_jobs) for each in sweep.jobs]
        waiting = []
        for each, cfg in zip(sweep.jobs, configs, strict=True):
            with each.folder.locked():
                each.folder.save_config(cfg)
            if launch.has_work_left(cfg, each.summary) and each.status != "pruned":
                waiting.append(each)
            manifest |= {
                "tracking": vars(cfg.tracking),
                "parallel_jobs": cfg.hardware.parallel_jobs,
            }
        if manifest["needs_hydra"] or for_hydra:
            app = App([*manifest["arguments"], *overrides])
            master = app.compose(app.overrides, RunMode.MULTIRUN)
            manifest |= {"arguments": app.arguments, "needs_hydra": True}
        sweep.save()
        _conduct(sweep, waiting, app, master)


def _ranges(app: App | None, master: DictConfig | None) -> Ranges | None:
    if app is None or master is None or master.hydra.sweeper._target_.endswith(".BasicSweeper"):
        return None
    if master.hydra.sweeper._target_ != "rlplat.sweeps.search.Search":
        raise Refusal("rlplat sweeps with hydra/sweeper=basic or hydra/sweeper=optuna.")
    from rlplat.sweeps.search import Ranges

    return Ranges(app, master)


def _cores_asked(cfg: Config) -> int:
    return max(
        n if isinstance(n, int) else 1 for n in (1, cfg.hardware.threads, cfg.hardware.num_workers)
    )


def _check(configs: dict[str, Config], folder: RunFolder, here: bool) -> int:
    """Preflight, once for each kind of job. Returns the most memory that one needs."""
    kinds: dict[str, Config] = {}
    for name, cfg in configs.items():
        unseeded = copy.copy(cfg)
        unseeded.seed = 0
        if unseeded not in kinds.values():
            kinds[name] = unseeded
    forks.warm_up()
    import rlplat.tracking.tracker  # noqa: F401  (while the server makes its own imports)

    with tempfile.TemporaryDirectory() as work:
        output, answer = Path(work, "output"), Path(work, "answer")
        process = forks.start(output, job.check, kinds, folder.path, here, answer)
        try:
            process.join()
        finally:
            process.kill()
        result = read_json(answer)
    if "refusal" in result:
        raise Refusal(result["refusal"])
    return int(result.get("memory", 0))  # A job that crashes its check is left to crash alone.


def _parallel_jobs(manifest: dict[str, Any], jobs: int) -> int:
    if manifest["parallel_jobs"] != "auto":
        return max(1, min(jobs, manifest["parallel_jobs"]))
    by_memory = machine.free_memory() // (manifest["job_memory"] + JOB_MEMORY)
    return int(max(1, min(jobs, by_memory, machine.cores() // manifest["job_cores"])))


def _conduct(sweep: Sweep, waiting: list[Any], app: App | None, master: DictConfig | None) -> None:
    ranges, manifest = _ranges(app, master), sweep.manifest
    launcher = (app, master) if app and master and remote.is_remote(master) else None
    if waiting and not launcher:
        forks.warm_up()
    with Interrupts() as interrupts, quiet_libraries():
        from rlplat.sweeps.record import Record
        from rlplat.sweeps.search import Search

        schedule = Search(sweep, waiting, ranges) if ranges else Schedule(sweep, waiting)
        record = Record(sweep)
        left = len(schedule.waiting) + schedule.total - len(sweep.jobs)
        parallel = _parallel_jobs(manifest, left)
        with contextlib.suppress(Abandoned), Display(schedule) as display:
            if launcher:
                log.info("%d of %d jobs to launch, in %s", left, schedule.total, sweep.folder)
                together = parallel if ranges or manifest["parallel_jobs"] != "auto" else None
                remote.run_jobs(schedule, display, interrupts, *launcher, together)
            else:
                log.info(
                    "%d of %d jobs to run, %d at a time, in %s",
                    left,
                    schedule.total,
                    parallel,
                    sweep.folder,
                )
                local.run_jobs(
                    schedule, display, interrupts, parallel, max(1, machine.cores() // parallel)
                )
        out.print()
        out.print(closing_table(sweep))
        schedule.conclude()
        failed = [each for each in sweep.jobs if each.status == "failed"]
        unfinished = any(each.status in ("interrupted", "pending") for each in sweep.jobs)
        unfinished |= len(sweep.jobs) < schedule.total
        record.close(
            "interrupted" if unfinished else "failed" if failed else "finished",
            report=not interrupts.received,
        )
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
