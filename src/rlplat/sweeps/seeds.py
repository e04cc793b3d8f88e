"""Adds seeds to a sweep. A new job takes the saved settings of one that differs only in its seed.

So it stays the same method, whatever has become of the defaults and the config files since.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep

from rlplat.errors import Refusal
from rlplat.runs.compose import apply_overrides
from rlplat.runs.compose.overrides import parse_override, readable
from rlplat.runs.compose.trees import Tree, differences, merged
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import CONFIG_FILES, RunFolder
from rlplat.storage.trust import Untrusted
from rlplat.sweeps.checks import check_jobs, kind_of
from rlplat.sweeps.grid import Planned, count_values, require_few
from rlplat.sweeps.names import name_of, settings_in
from rlplat.sweeps.repair import Recomposer
from rlplat.sweeps.steps import counted, so_many_jobs
from rlplat.sweeps.sweep import Job, Sweep

log = logging.getLogger(__name__)


def split_seeds(overrides: Sequence[str]) -> tuple[list[int], list[str]]:
    """The seeds that a resume asks for, and its other overrides."""
    lines = [line for line in overrides if line.lstrip("+").startswith("seed=")]
    others = [line for line in overrides if line not in lines]
    if not lines:
        return [], others
    line = lines[-1]
    override, values = parse_override(readable(line, sweep=True)), []
    if not override.is_sweep_override():
        values = [override.get_value_element_as_str()]
    elif not isinstance(override.value(), IntervalSweep):
        count = count_values(override)
        require_few(count, f"{line} is {count:,} seeds", "Give fewer.")
        values = list(override.sweep_string_iterator())
    if not (values and all(value.isdecimal() for value in values)):
        raise Refusal(f"{line} should give whole numbers from 0, such as seed=1,2,3,4.")
    return list(dict.fromkeys(map(int, values))), others


def add_seeds(sweep: Sweep, seeds: list[int], here: bool) -> list[Job]:
    """Makes the jobs that are lacking, and returns them. `here`: they will run on this machine."""
    lacking = _lacking(sweep, seeds)
    total = len(sweep.jobs) + len(lacking)
    require_few(total, f"These seeds make {total:,} jobs in all", "Give fewer.")
    copier = _Copier(sweep)
    planned = [copier.plan(model, seed) for model, seed in counted("Composed", lacking)]
    unlike = [
        each
        for each, (model, _) in zip(planned, lacking, strict=True)
        if kind_of(each.cfg) != kind_of(model.folder.adopt(model.settings))
    ]
    if unlike:
        check_jobs(unlike, sweep.folder, here)
    if planned:
        log.info("Adding %s.", so_many_jobs(len(planned)))
    else:
        log.info("No job is added: the sweep lacks none of these seeds.")
    jobs = [sweep.add(*each) for each in planned]
    sweep.share_tracking([job.settings["tracking"] for job in sweep.jobs if not job.problem])
    return jobs


def _lacking(sweep: Sweep, seeds: list[int]) -> list[tuple[Job, int]]:
    """Each seed that some combination of the other values lacks, with a sound job of those."""
    combinations: dict[str, list[Job]] = {}
    for job in sweep.jobs:
        others = {key: x for key, x in settings_in(job.name).items() if key != "seed"}
        combinations.setdefault(name_of(others), []).append(job)
    lacking = []
    for jobs in combinations.values():
        had = {settings_in(job.name).get("seed", str(job.settings.get("seed"))) for job in jobs}
        if model := next((job for job in jobs if not job.problem), None):
            lacking += [(model, seed) for seed in seeds if str(seed) not in had]
        else:
            log.warning("The job %s is skipped, so no seed is added to it.", jobs[0].name)
    return lacking


def _with_seed(job: Job, seed: int) -> str:
    return name_of(settings_in(job.name) | {"seed": str(seed)})


class _Copier:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._recomposer = sweep, Recomposer(sweep)
        self._taken = {job.folder.path for job in sweep.jobs}
        self._models: dict[Job, Tree | None] = {}

    def plan(self, model: Job, seed: int) -> Planned:
        """What follows the seed or the job, such as `${seed}`, is found by composing both jobs."""
        name, number = _with_seed(model, seed), len(self._taken)
        settings, subfolder = model.settings | {"seed": seed}, str(number)
        hydra: dict[str, Any] = {"job.num": number, "job.id": str(number)}
        if before := self._composed(model):
            fresh = self._recomposer.plan(name, number)
            settings = merged(settings, differences(self._changed(fresh), before))
            subfolder, hydra = fresh.subfolder, fresh.hydra
        choices = read_json(model.folder.origin).get("hydra", {}).get("runtime.choices", {})
        choices[CONFIG_FILES] = hydra.get("runtime.choices", {}).get(CONFIG_FILES, "[]")
        while not self._is_free(path := self._sweep.folder.path / subfolder):
            subfolder += f"_{seed}"
        self._taken.add(path)
        hydra |= {"runtime.choices": choices, "sweep.subdir": subfolder}
        return Planned(name, model.folder.adopt(settings), subfolder, hydra)

    def _is_free(self, path: Path) -> bool:
        return path not in self._taken and not RunFolder(path).metrics.exists()

    def _composed(self, model: Job) -> Tree | None:
        if model not in self._models:
            name, number = _with_seed(model, model.settings["seed"]), self._sweep.jobs.index(model)
            try:
                self._models[model] = self._changed(self._recomposer.plan(name, number))
            except Untrusted:
                raise
            except Refusal as refusal:
                self._models[model] = None
                log.warning(
                    "%s\nSo new jobs take every other setting of %s as it is, even one that "
                    "followed ${seed}.",
                    *(refusal, model.name),
                )
        return self._models[model]

    def _changed(self, planned: Planned) -> Tree:
        manifest = self._sweep.manifest
        return apply_overrides(
            planned.cfg.to_dict(), manifest.get("changes", []), Path(manifest["working_folder"])
        )
