"""The figures of a comparison, sized for a paper's two columns."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlplat.results.comparison.analysis import ALL_TASKS, Comparison, Group
from rlplat.results.comparison.runs import CURVES
from rlplat.results.comparison.statistics import interquartile_mean

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,  # A dollar sign in a user's setting stays one.
    "savefig.dpi": 200,
}
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's, which stay distinct to colour-blind readers."""
WIDTH = 7.0
POINTS = 80
BAND_RESAMPLES = 300
FEWEST_EVALUATIONS = 4


def _shown(groups: list[Group]) -> list[Group]:
    return [group for group in groups if group.iqm][: len(COLOURS)]


def _title(task: str, groups: list[Group]) -> str:
    scored = sum(group.iqm is not None for group in groups)
    return textwrap.fill(
        task + (f" (the best {len(COLOURS)} of {scored})" if scored > len(COLOURS) else ""), 80
    )


def _colours(comparison: Comparison) -> dict[str, str]:
    methods = sorted({g.method for groups in comparison.tasks().values() for g in _shown(groups)})
    return {method: COLOURS[index % len(COLOURS)] for index, method in enumerate(methods)}


def _label(group: Group) -> str:
    count = f"{len(group.scored)}" + (f" of {len(group.runs)}" if group.left_out else "")
    return textwrap.fill(f"{group.method} (n={count})", 38)


def scores_figure(comparison: Comparison) -> Figure | None:
    tasks = {task: groups for task, groups in comparison.tasks().items() if _shown(groups)}
    if not tasks:
        return None
    heights = [0.9 + 0.32 * len(_shown(groups)) for groups in tasks.values()]
    figure, colours = Figure((WIDTH, sum(heights)), layout="constrained"), _colours(comparison)
    panels = figure.subplots(len(tasks), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (task, groups) in zip(panels, tasks.items(), strict=True):
        shown = _shown(groups)
        for row, group in enumerate(shown):
            assert group.iqm is not None
            value, low, high = group.iqm
            if low is not None:
                axes.barh(row, high - low, 0.6, low, color=colours[group.method], alpha=0.45)
            if task != ALL_TASKS:
                axes.plot(group.scores, [row] * len(group.scored), ".", color=colours[group.method])
            axes.vlines(value, row - 0.3, row + 0.3, "black")
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(shown)), list(map(_label, shown)))
        axes.set(ylim=(len(shown) - 0.4, -0.6), title=_title(task, groups))
        axes.set_xlabel(
            "Final return: interquartile mean, 95% interval" + ", runs" * (task != ALL_TASKS)
        )
        axes.grid(axis="y", visible=False)
    return figure


def curves_figure(comparison: Comparison) -> Figure | None:
    """For each task, against steps and against time."""
    tasks = {
        t: groups for t, groups in comparison.tasks().items() if t != ALL_TASKS and _shown(groups)
    }
    if not tasks:
        return None
    figure, colours = Figure((WIDTH, 3.0 * len(tasks)), layout="constrained"), _colours(comparison)
    rows = figure.subfigures(len(tasks), squeeze=False)[:, 0]
    for row, (task, groups) in zip(rows, tasks.items(), strict=True):
        shown = _shown(groups)
        evaluations = min(len(run.curves[CURVES[0]]) for group in shown for run in group.scored)
        metric = CURVES[0] if evaluations >= FEWEST_EVALUATIONS else CURVES[1]
        panels = row.subplots(1, 2, sharey=True)
        for column, (axes, name) in enumerate(
            zip(panels, ("Steps", "Seconds of training"), strict=True)
        ):
            for group in shown:
                _draw_curve(axes, group, metric, column, colours[group.method])
            axes.set(xlabel=name, xlim=(0, None))
        panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        panels[0].set_ylabel("Evaluation return" if metric == CURVES[0] else "Training return")
        row.suptitle(_title(task, groups), fontsize=10)
        if panels[0].lines:
            columns = 4 if max(len(group.method) for group in shown) < 12 else 2
            row.legend(
                panels[0].lines,
                [line.get_label() for line in panels[0].lines],
                loc="outside lower center",
                ncols=columns,
            )
    return figure


def _draw_curve(axes: Any, group: Group, metric: str, column: int, colour: str) -> None:
    """Only over the span that every run covers, so that no point rests on fewer seeds."""
    curves = [run.curves[metric] for run in group.scored if len(run.curves[metric])]
    if not curves:
        return
    start, end = (
        max(curve[0, column] for curve in curves),
        min(curve[-1, column] for curve in curves),
    )
    grid = np.linspace(min(start, end), end, POINTS)
    values = np.stack([np.interp(grid, curve[:, column], curve[:, 2]) for curve in curves], axis=-1)
    middle, low, high = interquartile_mean([values], BAND_RESAMPLES)
    axes.plot(grid, middle, color=colour, label=_label(group), marker="." if start >= end else None)
    if low is not None:
        axes.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
