"""The jobs of a plain sweep: every combination of the values given."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked
from rlplat.runs.compose.jobs import describe_job, job_environment
from rlplat.runs.compose.overrides import normalise
from rlplat.sweeps.hydra_job import facts_of


class Planned(NamedTuple):
    name: str
    cfg: Config
    subfolder: str
    hydra: dict[str, Any]
    """What sets it apart under `hydra`, such as `job.num`."""


def _params(composed: DictConfig) -> dict[str, Any]:
    sweeper: Any = OmegaConf.to_container(composed.hydra.sweeper)
    return sweeper.get("params") or {}


def swept_overrides(app: App, master: DictConfig) -> list[Override]:
    """Those of `hydra.sweeper.params`, and then the command line's, which win."""
    parser = OverridesParser.create(app.hydra.config_loader)
    with app.plain_errors():
        params = [f"{key}={x}" for key, x in (master.hydra.sweeper.get("params") or {}).items()]
        lines = [*(normalise(line, sweep=True) for line in params), *app.overrides]
        return list({_identity(o): o for o in parser.parse_overrides(lines)}.values())


def _identity(override: Override) -> str:
    """The same for overrides of which only the last counts. Dicts and added choices add up."""
    adds_up = isinstance(override.value(), dict) or (
        override.is_add() and "." not in override.key_or_group and not override.is_sweep_override()
    )
    return str(override.input_line) if adds_up else override.get_key_element().lstrip("+")


def plan_job(
    app: App, master: DictConfig, overrides: Sequence[str], name: str, number: int
) -> Planned:
    try:
        composed = app.compose(overrides)
        if _params(composed) != _params(master):
            raise Refusal(
                "one of its files has hydra.sweeper.params, and a sweep cannot hold another.\n"
                "Run that file as a sweep of its own."
            )
        OmegaConf.copy_cache(master, composed)  # so that `${now:…}` is the same in every job
        facts = {"job.num": number, "job.id": str(number), "sweep.dir": master.hydra.sweep.dir}
        describe_job(composed, facts | {"mode": master.hydra.mode})
        with app.plain_errors():
            subfolder = str(composed.hydra.sweep.subdir)
        folder = Path(master.hydra.sweep.dir, subfolder)
        describe_job(composed, {"runtime.output_dir": str(folder)})
        job_environment(composed)
        hydra = facts_of(composed) | {"sweep.subdir": subfolder}
        return Planned(name, checked(composed), subfolder, hydra)
    except Refusal as refusal:
        raise Refusal(f"In the job {name}: {refusal}") from None


def _lines(override: Override) -> list[str]:
    if override.is_interval_sweep():
        raise Refusal(f"{override.input_line} is a range to search. Add hydra/sweeper=optuna.")
    if not override.is_sweep_override():
        return [str(override.input_line)]
    return [f"{override.get_key_element()}={x}" for x in override.sweep_string_iterator()]


def plan_grid(app: App, master: DictConfig) -> list[Planned]:
    overrides = swept_overrides(app, master)
    varied = [override.is_sweep_override() for override in overrides]
    jobs = []
    for number, lines in enumerate(itertools.product(*map(_lines, overrides))):
        name = " ".join(line.lstrip("+") for line in itertools.compress(lines, varied))
        jobs.append(plan_job(app, master, lines, name or "the only job", number))
    if not jobs:
        raise Refusal("The sweep has no jobs: one of its ranges is empty.")
    folders = {Path(job.subfolder) for job in jobs}
    if len(folders) < len(jobs) or any(
        f.is_absolute() or ".." in f.parts or not f.parts for f in folders
    ):
        raise Refusal(
            "hydra.sweep.subdir should give each job a folder of its own, inside the sweep's."
        )
    return jobs
