"""A comparison as a terminal table, as CSV, LaTeX and figures, and as one self-contained page."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rlplat.console import out
from rlplat.results.comparison import curves
from rlplat.results.comparison.analysis import ALL_TASKS, Comparison
from rlplat.results.comparison.latex import scores_table
from rlplat.results.comparison.metrics import short
from rlplat.results.comparison.runs import RETURN
from rlplat.results.comparison.statistics import Estimate
from rlplat.results.report_parts import (
    Rows,
    html_image,
    html_table,
    print_notes,
    print_table,
    tagged,
    write_csv,
    write_page,
)
from rlplat.units import format_score

PREFACE = """A run's score is the metric's final value. IQM is the mean of the middle half of
the runs. Intervals and bands are 95% bootstraps over seeds."""


def _interval(estimate: Estimate | None, form: Callable[[float], str]) -> list[str]:
    if estimate is None:
        return ["none", ""]
    value, low, high = estimate
    if low is None or high is None:
        return [form(value), "needs 2 seeds"]
    return [form(value), f"{form(low)} to {form(high)}"]


def _tables(comparison: Comparison, task: str) -> list[Rows]:
    scores = [["method", "runs", "steps", "IQM", "95% interval"]]
    for group in comparison.tasks()[task]:
        missing = "".join(f", {count} {why}" for why, count in group.left_out.items())
        steps = "" if task == ALL_TASKS else f"{group.steps:,}"
        iqm = _interval(group.iqm, format_score)
        scores.append([group.method, f"{len(group.scored)}{missing}", steps, *iqm])
    chances = [["a run of", "beats one of", "with probability", "95% interval"]]
    chances += [
        [i.method, i.over, *_interval(i.probability, "{:.2f}".format)]
        for i in comparison.improvements
        if i.task == task
    ]
    return [rows for rows in (scores, chances) if len(rows) > 1]


def print_comparison(comparison: Comparison) -> None:
    for task, groups in comparison.tasks().items():
        out.print(groups[0].heading, style="bold")
        for rows in _tables(comparison, task):
            print_table(rows)
    print_notes(comparison.notes)


def write_report(comparison: Comparison, folder: Path) -> list[Path]:
    import matplotlib

    from rlplat.results.comparison import figures

    folder.mkdir(parents=True, exist_ok=True)
    data, pictures = comparison.to_dict(), []
    runs = [
        {
            "task": g.task,
            "method": g.method,
            "seed": int(run.settings["seed"]),
            "status": run.status,
        }
        | {
            "steps": run.steps,
            "return": run.finals.get(RETURN, run.score if g.metric == RETURN else None),
        }
        | {"run": run.place, "metric": short(g.metric), "score": run.score}
        for g in comparison.groups
        for run in (g.runs if g.task != ALL_TASKS else ())
    ]
    scores = [
        {key: x for key, x in row.items() if key not in ("scores", "left_out")}
        for row in data["groups"]
    ]
    tables = {"scores.csv": scores, "improvement.csv": data["improvements"], "runs.csv": runs}
    tables |= {"curves.csv": _curve_rows(comparison), "profiles.csv": _profile_rows(comparison)}
    files = [write_csv(folder / name, rows) for name, rows in tables.items() if rows]
    files.append(folder / "scores.tex")
    files[-1].write_text(scores_table(comparison), encoding="utf-8")
    drawings = {
        "scores": figures.scores_figure,
        "curves": figures.curves_figure,
        "profiles": figures.profiles_figure,
    }
    with matplotlib.rc_context(figures.STYLE):
        for name, draw in drawings.items():
            if figure := draw(comparison):
                pictures.append(folder / f"{name}.png")
                files += [pictures[-1], folder / f"{name}.pdf"]
                for file in files[-2:]:
                    figure.savefig(file)
    page, body = folder / "report.html", _body(comparison, pictures)
    return [*files, write_page(page, "Comparison of runs", PREFACE, comparison.notes, body)]


def _curve_rows(comparison: Comparison) -> list[dict[str, Any]]:
    rows = []
    for task, groups in comparison.tasks().items():
        metric = curves.curve_metric(groups)
        for group in groups if task != ALL_TASKS else ():
            if line := curves.learning_curve(group, metric, curves.STEPS):
                rows += [
                    {"task": task, "method": group.method, "metric": metric, "step": int(step or 0)}
                    | {"iqm": iqm, "low": low, "high": high, "runs": line.runs}
                    for step, iqm, low, high in line.points()
                ]
    return rows


def _profile_rows(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {"task": task, "method": method}
        | dict(zip(("threshold", "fraction", "low", "high"), point, strict=True))
        for task, groups in comparison.tasks().items()
        for method, line in curves.profiles(groups).items()
        for point in line.points()
    ]


def _body(comparison: Comparison, pictures: list[Path]) -> Iterable[str]:
    for task, groups in comparison.tasks().items():
        yield tagged("h2", [groups[0].heading])
        for rows in _tables(comparison, task):
            yield from html_table(rows)
    for picture in pictures:
        yield html_image(picture, f"The {picture.stem} of each method")
