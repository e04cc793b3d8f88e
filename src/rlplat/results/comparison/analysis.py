"""From runs to estimates, with a note of everything that should temper them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rlplat import secrets
from rlplat.results.comparison.grouping import by_method, by_task, titles
from rlplat.results.comparison.labels import Labels
from rlplat.results.comparison.metrics import find_metric, in_words, short
from rlplat.results.comparison.runs import RETURN, Run
from rlplat.results.comparison.statistics import (
    Estimate,
    interquartile_mean,
    probability_of_improvement,
)
from rlplat.spec import under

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
    title: str = ""
    """The task, as a reader would know it."""
    metric: str = RETURN
    samples: list[np.ndarray] = field(default_factory=list)
    """What `iqm` is of: an array of scores for each task."""

    def __post_init__(self) -> None:
        self.title = self.title or self.task

    @property
    def heading(self) -> str:
        return self.title if self.task == ALL_TASKS else f"{self.title}: {in_words(self.metric)}"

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
            | {"tuning": g.tuning, "title": g.title, "metric": short(g.metric)}
            | {"scores": None if g.task == ALL_TASKS else g.scores.tolist()}
            for g in self.groups
        ]
        improvements = [
            i._asdict() | figures("probability", i.probability) for i in self.improvements
        ]
        return {"groups": groups, "improvements": improvements, "notes": self.notes}


def compare(runs: list[Run], metric: str | None = None, labels: Sequence[str] = ()) -> Comparison:
    """`metric` is by default each task's `eval.metric`. Each of `labels` is `OLD=NEW`."""
    result = Comparison(
        notes=[f"{run.place} cannot be read, and is left out." for run in runs if not run.settings]
    )
    result.notes += [f"{run.place} {note}." for run in runs for note in run.notes]
    chosen = metric and find_metric(metric, runs)
    for groups in _grouped(result, [run for run in runs if run.settings], labels):
        title, its_metric = groups[0].title, chosen or _own_metric(result, groups)
        for group in groups:
            group.metric = its_metric
            if its_metric != RETURN:
                group.runs = [replace(run, score=run.finals.get(its_metric)) for run in group.runs]
        _rank(result, groups, {g.method: [g.scores] for g in groups if g.scored})
        result.notes += _caveats(title, groups)
    _across_tasks(result)
    return result


def _grouped(result: Comparison, runs: list[Run], given: Sequence[str]) -> list[list[Group]]:
    """For each task, its methods. Those that are given one label become one."""
    tasks = by_task(runs)
    title_of = titles(tasks)
    of_tasks = [*title_of.values(), *tasks]
    # Methods are named within a task, so those that labels join are found first.
    on_tasks = Labels([label for label in given if Labels.matches(label, of_tasks)], of_tasks)
    joined: dict[str, list[Run]] = {}
    for task, title in list(title_of.items()):
        renamed = (new for old in (title, task) if (new := on_tasks.rename(old)) != old)
        name = next(renamed, task)
        title_of.setdefault(name, name)
        joined.setdefault(name, []).extend(tasks[task])
    methods = {task: by_method(its_runs) for task, its_runs in joined.items()}
    labels = Labels(given, [*(name for named in methods.values() for name in named), *of_tasks])
    grouped = []
    for task, named in methods.items():
        title, olds = title_of[task], dict[str, list[str]]()
        for method in named:
            olds.setdefault(labels.rename(method), []).append(method)
        result.notes += [
            f"{title}: {new} pools {len(old)} methods, as labelled."
            for new, old in olds.items()
            if len(old) > 1
        ]
        pools = {new: [run for name in old for run in named[name]] for new, old in olds.items()}
        grouped.append([Group(task, new, pool, title=title) for new, pool in pools.items()])
    return grouped


def _own_metric(result: Comparison, groups: list[Group]) -> str:
    named = {run.settings.get("eval.metric", "return") for group in groups for run in group.runs}
    if len(named) == 1:
        return f"eval/{named.pop()}"
    result.notes.append(
        f"{groups[0].title}: Runs differ in eval.metric ({', '.join(sorted(named))}), so they are "
        "ranked by return. Choose with --metric."
    )
    return RETURN


def _rank(result: Comparison, groups: list[Group], scores: dict[str, list[np.ndarray]]) -> None:
    for group in groups:
        group.samples = scores.get(group.method, [])
        group.iqm = interquartile_mean(group.samples) if group.samples else None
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
    metrics = {task[everywhere[0]].metric for task in tasks}
    metric = metrics.pop() if len(metrics) == 1 else "score"
    groups = [
        Group(ALL_TASKS, m, [run for task in tasks for run in task[m].runs], metric=metric)
        for m in everywhere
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
                lack = f"has no {short(group.metric)}"
                lack = "was not evaluated" if group.metric == RETURN else lack
                what = lack if run.status == "finished" else f"is {run.status}"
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
    notes += [*_stage_notes(scored), *_opponent_notes(scored), *_tuning_notes(groups)]
    return [f"{task}: {note}" for note in notes]


def _opponent_notes(runs: list[Run]) -> Iterator[str]:
    """Unless `eval.opponent` says otherwise, a run is scored against its training's."""

    def met(run: Run) -> str:
        named = ("eval.opponent", "eval.opponent._target_", "opponent.run", "opponent.name")
        keys = (*named, "opponent.name._target_", "opponent.kind")
        name = next((x for key in keys if (x := run.settings.get(key, "None")) != "None"), "none")
        teams = run.settings.get("opponent.teams", "None")
        name = {"pool": "random", "none": "themselves"}.get(name, name)
        return name if teams == "None" else f"{name} as {teams}"

    if len(opponents := set(map(met, runs))) > 1:
        yield (
            "These scores do not compare: they were measured against "
            f"{', '.join(sorted(opponents))}. Give them one eval.opponent, and the same seats."
        )


def _stage_notes(runs: list[Run]) -> Iterator[str]:
    """Unless `eval.env` says otherwise, a run is scored where its curriculum ended."""
    scheduled = {name for run in runs for name in under("schedule/env", run.finals)}
    for name in sorted(scheduled):
        pins = (f"eval.env.schedules.{name}", f"eval.env.kwargs.{name}")
        free = [run for run in runs if not any(pin in run.settings for pin in pins)]
        ends = {run.finals.get(f"schedule/env/{name}") for run in free}
        stages = {"the environment's own" if end is None else f"{end:.2g}" for end in ends}
        if len(stages) > 1:
            yield (
                f"These scores do not compare: they were measured with {name} at "
                f"{', '.join(sorted(stages))}. Resume them with eval.env.schedules.{name} fixed."
            )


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
