"""A search over settings, by Optuna's ask and tell. Each trial is a job of the sweep."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import optuna
import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from omegaconf import DictConfig, OmegaConf
from optuna import distributions
from optuna.trial import TrialState

from rlplat.config.types import Count, PositiveCount, Settings
from rlplat.config.validation import check_settings
from rlplat.console import out
from rlplat.errors import Refusal
from rlplat.runs.compose import App
from rlplat.seeding import derive
from rlplat.storage.atomic import write_text
from rlplat.sweeps.best import as_config
from rlplat.sweeps.grid import Planned, plan_job, swept_overrides
from rlplat.sweeps.sweep import Job, Schedule, Sweep
from rlplat.tracking import journal
from rlplat.units import format_score

log = logging.getLogger(__name__)
optuna.logging.set_verbosity(optuna.logging.ERROR)

Space = dict[str, distributions.BaseDistribution]


@dataclass(kw_only=True)
class SearchConfig(Settings):
    n_trials: PositiveCount
    metric: str
    direction: Literal["maximize", "minimize"]
    pruner: Literal["median", "none"]
    startup_trials: Count
    seed: Count


def _distribution(override: Override) -> distributions.BaseDistribution:
    value = override.value()
    try:
        if isinstance(value, IntervalSweep):
            whole = isinstance(value.start, int) and isinstance(value.end, int)
            kind: Any = distributions.IntDistribution if whole else distributions.FloatDistribution
            return kind(value.start, value.end, log="log" in value.tags)
        if isinstance(value, RangeSweep) and all(
            isinstance(x, int) for x in (value.start, value.step)
        ):
            options: list[Any] = list(override.sweep_iterator())
            return distributions.IntDistribution(
                min(options), max(options), step=abs(int(value.step))
            )
        return distributions.CategoricalDistribution(list(override.sweep_string_iterator()))
    except ValueError as error:
        raise Refusal(f"{override.input_line} cannot be searched: {error}") from None


class Ranges:
    """What the command line asks to have searched."""

    def __init__(self, app: App, master: DictConfig) -> None:
        settings: Any = OmegaConf.to_container(master.hydra.sweeper, resolve=True)
        settings = {key: x for key, x in settings.items() if key not in ("_target_", "params")}
        self.cfg, self._app = check_settings(SearchConfig, settings, "hydra.sweeper."), app
        self.master = master
        overrides = swept_overrides(app, master)
        self.space: Space = {
            o.get_key_element(): _distribution(o) for o in overrides if o.is_sweep_override()
        }
        self.fixed = [str(o.input_line) for o in overrides if not o.is_sweep_override()]
        if not self.space:
            raise Refusal(
                "There is nothing to search. Give a range: 'agent.lr=tag(log,interval(1e-4,1e-2))'"
            )

    def lines(self, values: Mapping[str, Any]) -> list[str]:
        """Four figures are more than a search can tell apart, and make a name readable."""
        return [
            f"{key}={float(f'{x:.4g}') if isinstance(x, float) else x}" for key, x in values.items()
        ]

    def plan(self, values: Mapping[str, Any], number: int) -> Planned:
        lines = self.lines(values)
        name = " ".join(line.lstrip("+") for line in lines)
        return plan_job(self._app, self.master, [*self.fixed, *lines], name, number)

    def extremes(self) -> list[Planned]:
        """Jobs that between them take both ends of every range, and every choice."""
        ends: dict[str, Any] = {
            key: getattr(d, "choices", None) or (vars(d)["low"], vars(d)["high"])
            for key, d in self.space.items()
        }
        count = max(map(len, ends.values()))
        jobs = [self.plan({key: x[i % len(x)] for key, x in ends.items()}, i) for i in range(count)]
        if self.cfg.metric.startswith("eval/") and not all(job.cfg.eval.episodes for job in jobs):
            raise Refusal(
                f"The search compares {self.cfg.metric}, so it needs eval.episodes above 0."
            )
        return jobs


class Search(Schedule):
    def __init__(self, sweep: Sweep, waiting: list[Job], ranges: Ranges) -> None:
        super().__init__(sweep, waiting)
        self._ranges, self._cfg, self._lock = ranges, ranges.cfg, threading.RLock()
        cfg = ranges.cfg
        self._study = optuna.create_study(
            storage=f"sqlite:///{sweep.folder.path / 'study.db'}",
            study_name="search",
            direction=cfg.direction,
            load_if_exists=True,
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=cfg.startup_trials,
                seed=derive(cfg.seed, len(sweep.jobs)),  # A resume must not repeat its draws.
                constant_liar=True,
            ),
            pruner=optuna.pruners.MedianPruner(cfg.startup_trials)
            if cfg.pruner == "median"
            else optuna.pruners.NopPruner(),
        )
        numbers = {
            id(job): entry["trial"]
            for job, entry in zip(sweep.jobs, sweep.manifest["jobs"], strict=True)
        }
        self._numbers: dict[int, int] = numbers
        self._open: dict[int, optuna.Trial] = {}
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            self._open[trial.number] = optuna.Trial(self._study, trial._trial_id)
        self.waiting = [job for job in waiting if numbers[id(job)] in self._open]
        for number in self._open.keys() - set(numbers.values()):  # asked for just before a kill
            self._study.tell(self._open.pop(number), state=TrialState.FAIL)
        for job in sweep.jobs:
            if job not in waiting:
                self.ended(job)
        self._evaluations: dict[int, int] = {}

    @property
    def total(self) -> int:
        return max(self._cfg.n_trials, len(self.sweep.jobs))

    def next_job(self) -> Job | None:
        refusals = 0
        while not self.waiting and len(self.sweep.jobs) < self._cfg.n_trials:
            with self._lock:
                trial = self._study.ask(self._ranges.space)
                try:
                    job = self.sweep.add(*self._ranges.plan(trial.params, len(self.sweep.jobs)))
                except Refusal as refusal:
                    self._study.tell(trial, state=TrialState.FAIL)
                    log.warning("%s\nThe search draws again.", refusal)
                    if (refusals := refusals + 1) > self._cfg.n_trials:
                        raise
                    continue
                self.sweep.manifest["jobs"][-1]["trial"] = self._numbers[id(job)] = trial.number
                self._open[trial.number] = trial
                self.sweep.save()
                return job
        return super().next_job()

    def watch(self, job: Job, step: int, metrics: dict[str, float]) -> None:
        """Trials are compared by their first evaluation, their second, and so on."""
        with self._lock:
            trial = self._open.get(self._numbers[id(job)])
            if trial is None or self._cfg.metric not in metrics:
                return
            count = self._evaluations[trial.number] = self._evaluations.get(trial.number, 0) + 1
            trial.report(metrics[self._cfg.metric], count)
            if (
                trial.should_prune()
                and step < job.folder.read_config()["total_steps"]
                and not job.summary
            ):
                job.folder.pruned.touch()

    def ended(self, job: Job) -> None:
        if job.status in ("interrupted", "pending"):
            return
        with self._lock:
            trial = self._open.pop(self._numbers[id(job)], None)
            if trial is None:
                return
            entries, metric = journal.read(job.folder.metrics)[0], self._cfg.metric
            scores = [entry["metrics"][metric] for entry in entries if metric in entry["metrics"]]
            if job.status == "finished" and scores and math.isfinite(scores[-1]):
                self._study.tell(trial, scores[-1])
            else:
                self._study.tell(
                    trial, state=TrialState.PRUNED if job.status == "pruned" else TrialState.FAIL
                )

    def conclude(self) -> None:
        if not self._study.get_trials(states=[TrialState.COMPLETE]):
            log.warning(
                "No trial has finished with a value of %s, so there is no best yet.",
                self._cfg.metric,
            )
            return
        best = self._study.best_trial
        score = format_score(best.values[0])
        job = next(job for job in self.sweep.jobs if self._numbers[id(job)] == best.number)
        text = yaml.safe_dump(
            as_config(self._ranges.master, job.folder), sort_keys=False, allow_unicode=True
        )
        write_text(
            self.sweep.folder.path / "best.yaml",
            f"# The best trial: {self._cfg.metric} {score}.\n{text}",
        )
        out.print(f"\nBest {self._cfg.metric}: {score}, with {job.name}")
        out.print(
            f"  Train with it:   rlplat train --config-dir {self.sweep.folder} --config-name best"
        )
