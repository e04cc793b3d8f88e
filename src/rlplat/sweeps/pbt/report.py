"""A population's report: who came from whom, and the schedule that its winner's line followed."""

from __future__ import annotations

from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlplat.results.comparison.figures import COLOURS, STYLE, WIDTH
from rlplat.results.comparison.metrics import in_words
from rlplat.results.report_parts import html_image, html_table, tagged, write_csv, write_page
from rlplat.sweeps.pbt.history import Round, ancestors, schedules_of
from rlplat.system.units import format_score

PREFACE = """After each round the worst members took the state of one of the best, and perturbed
its settings. The winner is the best of the last round. The scores here are those that chose
the members. The winner's score on held-out episodes is in the first line of best.yaml."""
WINNER, OTHERS, COPY, FAILED = COLOURS[1], "0.65", COLOURS[0], "black"


def write_report(rounds: list[Round], logarithmic: Container[str], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    line, metric = ancestors(rounds, rounds[-1].ranking()[0]), rounds[-1].metric
    rows = _rows(rounds, line)
    files = [write_csv(folder / "lineage.csv", rows)]
    with matplotlib.rc_context(STYLE):
        figures = {
            "lineage": _lineage_figure(rounds, line, metric),
            "schedule": _schedule_figure(rounds, line, logarithmic),
        }
        for name, figure in figures.items():
            files += [folder / f"{name}.png", folder / f"{name}.pdf"]
            for file in files[-2:]:
                figure.savefig(file)
    names = list(rounds[0].members[0].values)
    table = [["to step", "member", *names, metric]]
    table += [
        [f"{row['end']:,}", str(row["member"])]
        + [format_score(row[f"agent.{name}"]) for name in names]
        + [format_score(row["score"])]
        for row in rows
        if row["winning_line"]
    ]
    overrides = (
        f"'agent.schedules.{name}={str(points).replace(' ', '')}'"
        for name, points in schedules_of(rounds, line[-1]).items()
    )
    body = [
        tagged("h2", [f"Lineage: member {line[-1]} wins"]),
        html_image(folder / "lineage.png", "Each member's parent and score in each round"),
        tagged("h2", ["The schedule found"]),
        html_image(folder / "schedule.png", "Each setting of each member, against steps"),
        *html_table(table),
        tagged("p", ["The sweep's best.yaml trains with it. As overrides, it is:"]),
        f'<p style="overflow-wrap: anywhere">{tagged("code", [" ".join(overrides)])}</p>',
    ]
    notes = [
        f"Member {row['member']} failed, or had no score, in round {row['round']}."
        for row in rows
        if row["score"] is None
    ]
    page = folder / "population.html"  # `rlplat compare` writes report.html in the same folder.
    return [*files, write_page(page, "Population-based training", PREFACE, notes, body)]


def _spans(rounds: list[Round]) -> list[tuple[int, int]]:
    ends = [each.end for each in rounds]
    return list(zip([0, *ends], ends, strict=False))


def _rows(rounds: list[Round], line: list[int]) -> list[dict[str, Any]]:
    return [
        {"round": index + 1, "start": start, "end": end, "member": number, "parent": member.parent}
        | {f"agent.{name}": value for name, value in member.values.items()}
        | {"score": member.score, "winning_line": number == line[index]}
        for index, (start, end) in enumerate(_spans(rounds))
        for number, member in enumerate(rounds[index].members)
    ]


def _style(winning: bool, copied: bool = False) -> dict[str, Any]:
    if winning:
        return {"color": WINNER, "linewidth": 2.2, "zorder": 3}
    return {"color": COPY if copied else OTHERS, "linewidth": 0.9, "zorder": 2}


def _draw_descent(
    axes: Any, rounds: list[Round], line: list[int], height: Callable[[int, int], float | None]
) -> None:
    """Joins each member's `height` at a round's end to its parent's at the round's start."""
    for index, (start, end) in enumerate(_spans(rounds)):
        for number, member in enumerate(rounds[index].members):
            before, after = height(index - 1, member.parent), height(index, number)
            style = _style(number == line[index], member.parent != number)
            if before is not None and after is not None:
                axes.plot([start, end], [before, after], **style)
            if after is not None and member.score is None:
                axes.plot(end, after, "x", color=FAILED, zorder=4)
            elif after is not None:
                axes.plot(end, after, ".", **style)


def _lineage_figure(rounds: list[Round], line: list[int], metric: str) -> Figure:
    heights = [min(4.0, 0.9 + 0.17 * len(rounds[0].members)), 2.6]
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    tree, scores = figure.subplots(2, sharex=True, height_ratios=heights)
    _draw_descent(tree, rounds, line, lambda _, number: number)
    _draw_descent(scores, rounds, line, lambda i, n: rounds[i].members[n].score if i >= 0 else None)
    tree.yaxis.set_major_locator(MaxNLocator(16, integer=True))
    tree.set(ylabel="Member", ylim=(len(rounds[0].members) - 0.5, -0.5))
    tree.grid(visible=False)
    scores.set_ylabel(f"Evaluation {in_words(f'eval/{metric}')}")
    keys = [
        Line2D([], [], label="went on", **_style(False)),
        Line2D([], [], label="took another's state", **_style(False, copied=True)),
    ]
    if any(member.score is None for each in rounds for member in each.members):
        keys.append(Line2D([], [], label="failed", color=FAILED, marker="x", linestyle=""))
    _finish(figure, scores, keys)
    return figure


def _schedule_figure(rounds: list[Round], line: list[int], logarithmic: Container[str]) -> Figure:
    names, spans = list(rounds[0].members[0].values), _spans(rounds)
    figure = Figure((WIDTH, 0.8 + 1.4 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        values = [[member.values[name] for member in each.members] for each in rounds]
        for span, of_round in zip(spans, values, strict=True):
            axes.hlines(of_round, *span, **_style(False))
        found = [of_round[number] for of_round, number in zip(values, line, strict=True)]
        axes.stairs(found, [0, *(end for _, end in spans)], baseline=None, **_style(True))
        axes.set(ylabel=name, yscale="log" if name in logarithmic else "linear")
        if name in logarithmic:
            axes.yaxis.set_major_formatter("{x:g}")
    figure.align_ylabels()
    _finish(figure, panels[-1], [Line2D([], [], label="other members", **_style(False))])
    return figure


def _finish(figure: Figure, lowest: Any, keys: list[Line2D]) -> None:
    lowest.set(xlabel="Steps", xlim=(0, None))
    lowest.xaxis.set_major_formatter(EngFormatter(sep=""))
    winner = Line2D([], [], label="the winner's line", **_style(True))
    figure.legend(handles=[winner, *keys], loc="outside upper center", ncols=4)
