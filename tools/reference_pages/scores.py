"""One agent's rows of the scores page."""

import re
from pathlib import Path

from reference_pages.tables import table

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "scores.md"
COLUMNS = ["Row", "Environment", "Steps", "Score", "Reference"]
LINK = "../benchmarks/scores.md"


def scores(agent: str) -> str:
    rows = []
    for found in re.findall(r"(?m)^\| Row \|.*\n(?:\|.*\n)+", PAGE.read_text("utf-8")):
        headings, _, *body = (
            [x.strip() for x in line[1:-1].split("|")] for line in found.splitlines()
        )
        for cells in body:
            if cells[0].startswith(f"`{agent}-"):
                named = dict(zip(headings, cells, strict=True))
                rows.append([named.get(name, "") for name in COLUMNS])
    if not rows:
        return f"[The benchmarks]({LINK}) have no row for `{agent}`."
    text = table(COLUMNS, rows)
    mark = " A row marked † was measured with an earlier version." if "†" in text else ""
    return f"{text}\n\n[Scores]({LINK}) gives the method and each seed's score.{mark}"
