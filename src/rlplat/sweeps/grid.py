"""The jobs of a plain sweep: every combination of the values given."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked
from rlplat.runs.compose.jobs import describe_job, job_environment
from rlplat.runs.compose.overrides import normalise, readable, values_of, with_values
from rlplat.runs.compose.resolving import conceal_all, folder_name, resolved
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.composer import Composer
from rlplat.sweeps.hydra_job import facts_of
from rlplat.sweeps.names import name_of, settings_in
from rlplat.sweeps.steps import counted, so_many_jobs
from rlplat.system.secrets import reveal

log = logging.getLogger(__name__)

MAX_JOBS = 10_000
ONLY_JOB = "the only job"


class Planned(NamedTuple):
    name: str
    cfg: Config
    subfolder: str
    hydra: dict[str, Any]
    """What sets it apart under `hydra`, such as `job.num`."""


def master_of(app: App, folder: RunFolder | None = None) -> DictConfig:
    """The config of the sweep as a whole, with its folder fixed."""
    master = app.compose(app.overrides, RunMode.MULTIRUN)
    with app.plain_errors():
        folder = folder or RunFolder(folder_name(master.hydra.sweep, "dir", "hydra.sweep.dir"))
    describe_job(master, {"sweep.dir": str(folder.path)})
    return master


def _params(composed: DictConfig) -> dict[str, Any]:
    sweeper: Any = OmegaConf.to_container(composed.hydra.sweeper)
    return sweeper.get("params") or {}


def swept_overrides(app: App, master: DictConfig) -> list[Override]:
    """Those of `hydra.sweeper.params`, and then the command line's, which win."""
    parser = OverridesParser.create(app.hydra.config_loader)
    with app.plain_errors():
        params = master.hydra.sweeper.get("params") or OmegaConf.create()
        lines = [*(_override_of(params, key) for key in params), *app.overrides]
        return list({_identity(o): o for o in parser.parse_overrides(lines)}.values())


def _override_of(params: DictConfig, key: Any) -> str:
    """One of `hydra.sweeper.params`. A variable there may hold a number, or several values."""
    whole = readable(f"{key}={params[key]}", sweep=True)
    hidden = readable(f"{key}={resolved(params, key, f'hydra.sweeper.params.{key}')}", sweep=True)
    if hidden != whole and not (
        values_of(hidden) and reveal(values_of(hidden)) == values_of(whole)
    ):
        hidden = with_values(whole, conceal_all)
    return normalise(hidden, sweep=True)


def _identity(override: Override) -> str:
    """The same for overrides of which only the last counts. Dicts and added choices add up."""
    adds_up = isinstance(override.value(), dict) or (
        override.is_add() and "." not in override.key_or_group and not override.is_sweep_override()
    )
    return str(override.input_line) if adds_up else override.get_key_element().lstrip("+")


class Planner:
    def __init__(self, app: App, master: DictConfig) -> None:
        self._app, self._master, self._composer = app, master, Composer(app)
        self.overrides = swept_overrides(app, master)
        self.swept = [override for override in self.overrides if override.is_sweep_override()]
        self._keys = [override.get_key_element().lstrip("+") for override in self.swept]

    def lines(self, values: Sequence[object]) -> list[str]:
        """A job's overrides, from its value for each of `swept`."""
        given = iter(values)
        return [
            f"{o.get_key_element()}={next(given)}" if o.is_sweep_override() else str(o.input_line)
            for o in self.overrides
        ]

    def name(self, values: Sequence[object]) -> str:
        """The overrides that set a job apart."""
        return name_of(dict(zip(self._keys, map(str, values), strict=True))) or ONLY_JOB

    def values_in(self, name: str) -> Sequence[str]:
        if (found := settings_in(name)).keys() == set(self._keys):
            return [found[key] for key in self._keys]
        raise Refusal(f"The sweep's config files no longer give the job {name}.")

    def plan(self, values: Sequence[object], number: int) -> Planned:
        master, name = self._master, self.name(values)
        try:
            composed = self._composer.compose(self.lines(values))
            if _params(composed) != _params(master):
                raise Refusal(
                    "one of its files has hydra.sweeper.params, and a sweep cannot hold another.\n"
                    "Run that file as a sweep of its own."
                )
            OmegaConf.copy_cache(master, composed)  # so that `${now:…}` is the same in every job
            facts = {"job.num": number, "job.id": str(number), "sweep.dir": master.hydra.sweep.dir}
            describe_job(composed, facts | {"mode": master.hydra.mode})
            with self._app.plain_errors():
                subfolder = folder_name(composed.hydra.sweep, "subdir", "hydra.sweep.subdir")
            folder = Path(master.hydra.sweep.dir, subfolder)
            describe_job(composed, {"sweep.subdir": subfolder, "runtime.output_dir": str(folder)})
            job_environment(composed)
            hydra = facts_of(composed) | {"sweep.subdir": subfolder}
            return Planned(name, checked(composed), subfolder, hydra)
        except Refusal as refusal:
            raise Refusal(f"In the job {name}: {refusal}") from None


def count_values(override: Override) -> int:
    """How many values a range or a list has. A range is never expanded to find out."""
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        raise Refusal(
            f"{override.input_line} is a range to search. Add hydra/sweeper=optuna, or pbt."
        )
    if not isinstance(sweep, RangeSweep):
        return sum(1 for _ in override.sweep_iterator())
    try:
        start, stop, step = (Fraction(str(x)) for x in (sweep.start, sweep.stop, sweep.step))
        return max(0, math.ceil((stop - start) / step))
    except (ValueError, ZeroDivisionError):
        raise Refusal(
            f"{override.input_line} never ends. Give it finite ends, and a step other than 0."
        ) from None


def require_few(count: int, cause: str, advice: str) -> None:
    if count > MAX_JOBS:
        raise Refusal(f"{cause}, and a sweep may have {MAX_JOBS:,} jobs at most.\n{advice}")


def plan_grid(app: App, master: DictConfig) -> list[Planned]:
    planner = Planner(app, master)
    counts = [count_values(override) for override in planner.swept]
    count = math.prod(counts)
    factors = (f"{n:,} of {o.key_or_group}" for n, o in zip(counts, planner.swept, strict=True))
    require_few(
        count,
        f"These values make {count:,} jobs ({' × '.join(factors)})",
        "Split it into several sweeps, or search the ranges with hydra/sweeper=optuna.",
    )
    if not count:
        raise Refusal("The sweep has no jobs: one of its ranges is empty.")
    log.info("Composing %s.", so_many_jobs(count))
    grid = list(itertools.product(*(o.sweep_string_iterator() for o in planner.swept)))
    jobs = [planner.plan(x, number) for number, x in enumerate(counted("Composed", grid))]
    require_own_folders(jobs)
    return jobs


def require_own_folders(jobs: Sequence[Planned]) -> None:
    folders = {Path(job.subfolder) for job in jobs}
    if len(folders) < len(jobs) or any(
        f.is_absolute() or ".." in f.parts or not f.parts for f in folders
    ):
        raise Refusal(
            "hydra.sweep.subdir should give each job a folder of its own, inside the sweep's."
        )
