"""The jobs of a plain sweep: every combination of the values given."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, read_write

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked
from rlplat.runs.compose.overrides import normalise, parse_override


class Planned(NamedTuple):
    name: str
    cfg: Config
    subfolder: str


def swept_overrides(app: App, master: DictConfig) -> list[Override]:
    """Those of `hydra.sweeper.params`, and then the command line's, which win."""
    params = [f"{key}={value}" for key, value in (master.hydra.sweeper.get("params") or {}).items()]
    lines = [*(normalise(line, sweep=True) for line in params), *app.overrides]
    with app.plain_errors():
        return list({o.get_key_element(): o for o in map(parse_override, lines)}.values())


def plan_job(app: App, overrides: Sequence[str], name: str, number: int) -> Planned:
    try:
        composed = app.compose(overrides)
        with read_write(composed.hydra):
            composed.hydra.job.num = composed.hydra.job.id = number
        with app.plain_errors():
            return Planned(name, checked(composed), str(composed.hydra.sweep.subdir))
    except Refusal as refusal:
        raise Refusal(f"In the job {name}: {refusal}") from None


def plan_grid(app: App, master: DictConfig) -> list[Planned]:
    overrides = swept_overrides(app, master)
    for override in overrides:
        if override.is_interval_sweep():
            raise Refusal(f"{override.input_line} is a range to search. Add hydra/sweeper=optuna.")
    varied = {o.get_key_element() for o in overrides if o.is_sweep_override()}
    jobs = []
    for number, lines in enumerate(BasicSweeper.split_arguments(overrides, None)[0]):
        name = " ".join(line.lstrip("+") for line in lines if line.partition("=")[0] in varied)
        jobs.append(plan_job(app, lines, name or "the only job", number))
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
