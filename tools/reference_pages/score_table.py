"""A section of the scores page, from the rows' definitions and their shipped curves."""

import statistics
import string
import sys
from pathlib import Path

from reference_pages.tables import table

from rlplat.results.comparison import baseline_file, read_files
from rlplat.results.comparison.baselines import FOLDER

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from rows import ROWS, SECTIONS

COLUMNS = ["Row", "Environment", "Steps", "Score", "By seed", "Time", "Reference"]
SECONDS = "perf/command_seconds"


def figure(value: float, percent: bool = False) -> str:
    if percent:
        return f"{value:.0%}"
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3) or 0:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def cells_of(name: str) -> dict[str, str]:
    row, runs = ROWS[name], read_files([baseline_file(name)])

    def by_seed(metric: str) -> list[float]:
        return [run.finals[metric] for run in runs]

    score, rates = "", row.metric.endswith("_rate")
    for words, metric, percent, _ in string.Formatter().parse(row.shown):
        score += words
        if metric:
            score += figure(statistics.median(by_seed(f"eval/{metric}")), bool(percent))
            rates |= bool(percent) and metric == row.metric
    seeds = [figure(x, rates) for x in by_seed(f"eval/{row.metric}")]
    steps = float(f"{statistics.median(run.steps for run in runs):.2g}")
    minutes, seconds = divmod(round(statistics.median(by_seed(SECONDS))) if row.alone else 0, 60)
    cells = [
        f"`{name}`",
        row.environment,
        f"{steps / 1e6:g}M" if steps >= 1e6 else f"{steps / 1e3:g}k",
        score,
        "; ".join(seeds) if len(seeds) > 1 else "",
        f"{minutes}:{seconds:02}" if row.alone else "",
        row.reference,
    ]
    return dict(zip(COLUMNS, cells, strict=True))


def score_table(section: str) -> str:
    """Of the rows that have curves, and without the columns that would be empty."""
    rows = [cells_of(name) for name in SECTIONS[section] if (FOLDER / f"{name}.csv").exists()]
    filled = [column for column in COLUMNS if any(row[column] for row in rows)]
    return table(filled, [[row[column] for column in filled] for row in rows])
