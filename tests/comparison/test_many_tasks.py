"""Every task weighs the same, and many runs or tasks cost no more than their number."""

import io
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rlplat.results.comparison import compare, figures, write_report
from rlplat.results.comparison.curves import profiles
from rlplat.results.comparison.runs import Run
from rlplat.results.comparison.statistics import (
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)
from rlplat.system.console import err

seeds = st.lists(st.integers(-5, 5), min_size=1, max_size=6)


def runs_of(**methods):
    """Each method has a list of scores for each task."""
    return [
        Run(
            f"{method}/{task}/{seed}",
            {
                "agent.name": method,
                "env.name": f"task{task}",
                "seed": str(seed),
                "total_steps": "9",
            },
            "finished",
            steps=9,
            score=score,
        )
        for method, tasks in methods.items()
        for task, scores in enumerate(tasks)
        for seed, score in enumerate(scores)
    ]


def all_tasks(comparison):
    return comparison.tasks()["all tasks, normalised"]


def slow_iqm(tasks):
    """Repeats each task's runs until all have as many, and so that a quarter is whole runs."""
    size = 4 * math.lcm(*map(len, tasks))
    pooled = sorted(score for task in tasks for score in list(task) * (size // len(task)))
    return np.mean(pooled[len(pooled) // 4 : -len(pooled) // 4])


def slow_chance(first, second):
    pairs = zip(first, second, strict=True)
    return np.mean([np.mean([(x > y) + (x == y) / 2 for x in a for y in b]) for a, b in pairs])


def slow_fraction(tasks, threshold):
    return np.mean([np.mean([score > threshold for score in task]) for task in tasks])


def test_more_seeds_on_an_easy_task_do_not_lift_the_worse_method():
    better = [[100, 99, 98], [10, 9, 8], [10, 9, 8]]
    worse = [[97] * 30 + [0], [1, 0, 2], [1, 0, 2]]
    comparison = compare(runs_of(a=better, b=worse))
    a, b = all_tasks(comparison)
    assert (a.method, b.method) == ("a", "b")
    assert b.iqm.high < a.iqm.low
    drawn = figures.scores_figure(comparison).axes[-1].collections
    assert [lines.get_segments()[0][0, 0] for lines in drawn] == [a.iqm.value, b.iqm.value]
    assert b.iqm.value == pytest.approx(slow_iqm(b.samples))


@settings(max_examples=25)
@given(st.lists(st.tuples(seeds, seeds), min_size=2, max_size=3))
def test_all_tasks_together_match_the_slow_definitions(tasks):
    tasks = [(tasks[0][0], [*tasks[0][0], 0]), *tasks[1:]]  # Some numbers of seeds differ.
    scaled = {"a": [], "b": []}
    for a, b in tasks:
        worst, span = min(a + b), max(a + b) - min(a + b) or 1
        for method, scores in (("a", a), ("b", b)):
            scaled[method].append([(score - worst) / span for score in scores])
    comparison = compare(runs_of(a=[a for a, _ in tasks], b=[b for _, b in tasks]))
    for group in all_tasks(comparison):
        assert group.iqm.value == pytest.approx(slow_iqm(scaled[group.method]))
    for method, line in profiles(all_tasks(comparison)).items():
        assert line.y.value == pytest.approx([slow_fraction(scaled[method], x) for x in line.x])
    last = comparison.improvements[-1]
    slow = slow_chance(scaled[last.method], scaled[last.over])
    assert last.probability.value == pytest.approx(slow)


def test_intervals_are_those_of_scipys_bootstrap_of_the_slow_definitions():
    rng = np.random.default_rng(1)
    a, b = [rng.normal(size=2), rng.normal(3, size=6)], [rng.normal(size=3), rng.normal(3, size=2)]
    cases = [
        (interquartile_mean(a), a, lambda *x: slow_iqm(x)),
        (probability_of_improvement(a, b), a + b, lambda *x: slow_chance(x[:2], x[2:])),
        (performance_profile(a, np.array([3.0])), a, lambda *x: slow_fraction(x, 3)),
    ]
    for ours, samples, slow in cases:
        theirs = stats.bootstrap(samples, slow, n_resamples=2000, method="percentile", rng=0)
        assert np.ravel([ours.low, ours.high]) == pytest.approx(theirs.confidence_interval)


def test_memory_grows_with_the_runs_and_not_with_their_square():
    def peak(count):
        first, second = np.random.default_rng(0).normal(size=(2, 1, count))
        tracemalloc.start()
        profiles(compare(runs_of(a=first, b=second)).groups)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(100) < 2.5 * peak(50)


def test_many_tasks_are_drawn_a_few_to_a_figure_with_a_progress_bar(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    for name, value in {"_file": terminal, "_force_terminal": True, "is_interactive": True}.items():
        monkeypatch.setattr(err, name, value)
    monkeypatch.setattr(figures, "profiles_figure", lambda _: None)
    write_report(compare(runs_of(a=[[1]] * 6, b=[[0]] * 6)), Path("report"))
    assert "Drawing figures" in terminal.getvalue()
    assert {x.name for x in Path("report").glob("*.png")} == {"scores.png", "scores-2.png"}
    assert Path("report/report.html").read_text().count("<img") == 2
