"""From runs to estimates, with a note of everything that should temper them."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlplat import secrets
from rlplat.results.comparison.grouping import by_method, by_task
from rlplat.results.comparison.runs import Run
from rlplat.results.comparison.statistics import (
    Estimate,
    interquartile_mean,
    probability_of_improvement,
)

ENOUGH_SEEDS = 5
ALL_PAIRS_UP_TO = 6
"""Methods. With more, only the best is set against each of the others."""
ALL_TASKS = "all tasks, normalised"


@dataclass
class Group:
    task: str
    method: str
    runs: list[Run]
    iqm: Estimate | None = None

    @property
    def scored(self) -> list[Run]:
        return [run for run in self.runs if run.score is not None]

    @property
    def scores(self) -> np.ndarray:
        return np.array([run.score for run in self.scored])

    @property
    def left_out(self) -> dict[str, int]:
        unscored = (run.status for run in self.runs if run.score is None)
        return dict(Counter("not evaluated" if s == "finished" else s for s in unscored))

    @property
    def tuning(self) -> str:
        """`tuned`, `untuned`, `mixed`, or `unknown` if no run has a record of it."""
        known = {run.tuning for run in self.runs} - {"unknown"}
        return "mixed" if len(known) > 1 else next(iter(known), "unknown")

    @property
    def steps(self) -> int:
        return int(np.median([run.steps for run in self.scored or self.runs]))


class Improvement(NamedTuple):
    task: str
    method: str
    over: str
    probability: Estimate


@dataclass
class Comparison:
    groups: list[Group] = field(default_factory=list)
    """By task, and the best first. Those of `ALL_TASKS` come last."""
    improvements: list[Improvement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def tasks(self) -> dict[str, list[Group]]:
        return {
            task: list(groups) for task, groups in itertools.groupby(self.groups, lambda g: g.task)
        }

    def to_dict(self) -> dict[str, Any]:
        def figures(name: str, estimate: Estimate | None) -> dict[str, float | None]:
            values = (None if x is None else float(x) for x in estimate or (None,) * 3)
            return dict(zip((name, "low", "high"), values, strict=True))

        groups = [
            {"task": g.task, "method": g.method, "runs": len(g.runs), "scored": len(g.scored)}
            | {"left_out": g.left_out, "steps": g.steps, **figures("iqm", g.iqm)}
            | {"tuning": g.tuning}
            | {"scores": None if g.task == ALL_TASKS else g.scores.tolist()}
            for g in self.groups
        ]
        improvements = [
            i._asdict() | figures("probability", i.probability) for i in self.improvements
        ]
        return {"groups": groups, "improvements": improvements, "notes": self.notes}


def compare(runs: list[Run]) -> Comparison:
    result = Comparison(
        notes=[f"{run.place} cannot be read, and is left out." for run in runs if not run.settings]
    )
    result.notes += [f"{run.place} {note}." for run in runs for note in run.notes]
    for task, on_task in by_task([run for run in runs if run.settings]).items():
        groups = [Group(task, method, its_runs) for method, its_runs in by_method(on_task).items()]
        _rank(result, groups, {g.method: [g.scores] for g in groups if g.scored})
        result.notes += _caveats(task, groups)
    _across_tasks(result)
    return result


def _rank(result: Comparison, groups: list[Group], scores: dict[str, list[np.ndarray]]) -> None:
    for group in groups:
        group.iqm = interquartile_mean(scores[group.method]) if group.method in scores else None
    groups.sort(key=lambda group: -group.iqm.value if group.iqm else np.inf)
    result.groups += groups
    ranked = [group.method for group in groups if group.iqm]
    for a, b in itertools.combinations(ranked, 2):
        if len(ranked) <= ALL_PAIRS_UP_TO or a == ranked[0]:
            chance = probability_of_improvement(scores[a], scores[b])
            result.improvements.append(Improvement(groups[0].task, a, b, chance))


def _across_tasks(result: Comparison) -> None:
    """Each task's scores are first put on a scale from its worst run, 0, to its best, 1."""
    tasks = [{g.method: g for g in groups if g.scored} for groups in result.tasks().values()]
    if len(tasks) < 2:
        return
    everywhere = [method for method in tasks[0] if all(method in task for task in tasks)]
    if len(everywhere) < 2:
        result.notes.append(
            "Fewer than two methods have scores on every task, so tasks are not combined."
        )
        return
    scores: dict[str, list[np.ndarray]] = {method: [] for method in everywhere}
    for task in tasks:
        every = np.concatenate([task[method].scores for method in everywhere])
        for method in everywhere:
            scores[method].append((task[method].scores - every.min()) / (np.ptp(every) or 1))
    groups = [
        Group(ALL_TASKS, m, [run for task in tasks for run in task[m].runs]) for m in everywhere
    ]
    _rank(result, groups, scores)
    result.notes.append(
        "Across tasks, 0 is a task's worst run and 1 its best. Raw scores are never pooled."
    )
    if missing := sorted({method for task in tasks for method in task} - set(everywhere)):
        result.notes.append(f"Not on every task, so not combined: {', '.join(missing)}.")


def _caveats(task: str, groups: list[Group]) -> list[str]:
    notes = []
    for group in groups:
        for run in group.runs:
            if run.score is None and run.status != "pruned":
                what = "was not evaluated" if run.status == "finished" else f"is {run.status}"
                seed = run.settings.get("seed")
                notes.append(
                    f"{group.method}, seed {seed}, {what} at step {run.steps:,}, "
                    f"and is left out ({run.place})."
                )
        seeds = Counter(run.settings.get("seed") for run in group.scored)
        if repeated := [str(seed) for seed, count in seeds.items() if count > 1]:
            notes.append(
                f"{group.method} has seed {', '.join(repeated)} more than once, "
                "which narrows its interval unduly."
            )
    if few := [group.method for group in groups if 0 < len(group.scored) < ENOUGH_SEEDS]:
        which = ", ".join(few) if len(few) <= ALL_PAIRS_UP_TO else f"{len(few)} methods"
        notes.append(f"Too few seeds for a sound interval (under {ENOUGH_SEEDS}): {which}.")
    scored = [run for group in groups for run in group.scored]
    steps = [run.steps for run in scored]
    budgets = {run.settings.get("total_steps") for run in scored}
    timed = any(run.settings.get("max_time") != "None" for run in scored)
    if (
        steps
        and (len(budgets) > 1 or timed or max(steps) > 1.05 * min(steps))
        and max(steps) > min(steps)
    ):
        notes.append(f"Budgets are unequal: runs took from {min(steps):,} to {max(steps):,} steps.")
    for key in ("device", "precision", "threads", "num_workers"):
        for group in groups:
            if len(values := {run.settings.get(f"hardware.{key}") for run in group.scored}) > 1:
                notes.append(
                    f"{group.method} mixes hardware.{key}: {', '.join(sorted(map(str, values)))}."
                )
    secret = {key for run in scored for key, x in run.settings.items() if f":{secrets.TYPED}" in x}
    if secret and len(scored) > 1:
        notes.append(f"Not saved, so runs may differ in it unseen: {', '.join(sorted(secret))}.")
    return [f"{task}: {note}" for note in (*notes, *_tuning_notes(groups))]


def _tuning_notes(groups: list[Group]) -> list[str]:
    """A tuned method has an advantage over one that ran with its general settings."""
    wording = {
        "tuned": "Tuned for this task",
        "untuned": "Ran untuned",
        "mixed": "Tuned in some runs only",
        "unknown": "Whether tuned is unknown",
    }
    parts = []
    for tuning, words in wording.items():
        if methods := [group.method for group in groups if group.tuning == tuning]:
            few = len(methods) <= ALL_PAIRS_UP_TO
            parts.append(f"{words}: {', '.join(methods) if few else f'{len(methods)} methods'}.")
    return [" ".join(parts)]
