"""Standings as terminal tables, as CSV, JSON and a figure, and as one self-contained page."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len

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
from rlplat.results.tournament.standings import Standings
from rlplat.system.console import out

PAGE = "tournament.html"
PREFACE = """A score is the share of games won, with a draw as half. Ratings have a mean of 1000,
and a lead of 200 means a score of 76%. "Ahead" is how sure it is that a player is better than the
next. That and the intervals are bootstraps over games: they hold for these very players, and say
nothing of training with another seed."""
WINS = "Wins, draws and losses of each row against each column"


def _heading(standings: Standings) -> str:
    opening = f", {standings.opening}-step random opening"
    played = f"{standings.episodes:,} episodes a pair{opening * bool(standings.opening)}"
    return f"{standings.game}: {played}"


def _ranking(standings: Standings) -> Rows:
    return [["", "player", "Elo", "95% interval", "ahead", "won", "drawn", "lost", "score"]] + [
        [
            *(str(x["rank"]), x["player"], f"{x['elo']:.0f}", f"{x['low']:.0f} to {x['high']:.0f}"),
            "" if x["ahead_of_next"] is None else f"{x['ahead_of_next']:.0%}",
            *(f"{x[key]:,}" for key in ("wins", "draws", "losses")),
            f"{x['score']:.1%}",
        ]
        for x in standings.players
    ]


def _wins(standings: Standings) -> Rows:
    players = standings.players
    cells = {pair: "{wins}-{draws}-{losses}".format(**x) for pair, x in standings.against().items()}
    return [["", "player", *(str(x["rank"]) for x in players)]] + [
        [str(x["rank"]), x["player"], *(cells.get((x["player"], y["player"]), "") for y in players)]
        for x in players
    ]


def print_standings(standings: Standings) -> None:
    out.print(_heading(standings), style="bold")
    print_table(_ranking(standings))
    wins = _wins(standings)
    if sum(max(map(cell_len, column)) + 2 for column in zip(*wins, strict=True)) - 2 <= out.width:
        out.print(WINS, style="bold")
        print_table(wins)
    else:
        out.print(f"The table of wins is too wide for this terminal. It is in {PAGE}.")
    print_notes(standings.notes)


def write_report(standings: Standings, folder: Path) -> list[Path]:
    """The page is the last of the files."""
    import matplotlib

    from rlplat.results.comparison.figures import STYLE
    from rlplat.results.tournament.figure import standings_figure

    data, picture, drawing = (folder / f"tournament.{kind}" for kind in ("json", "png", "pdf"))
    data.write_text(json.dumps(dataclasses.asdict(standings), indent=2), encoding="utf-8")
    tables = [
        write_csv(folder / "ratings.csv", standings.players),
        write_csv(folder / "matches.csv", standings.matches),
    ]
    with matplotlib.rc_context(STYLE):
        figure = standings_figure(standings)
        for file in (picture, drawing):
            figure.savefig(file)
    body = _body(standings, picture)
    page = write_page(folder / PAGE, "Tournament", PREFACE, standings.notes, body)
    return [data, *tables, picture, drawing, page]


def _body(standings: Standings, picture: Path) -> Iterator[str]:
    yield tagged("h2", [_heading(standings)])
    yield from html_table(_ranking(standings))
    yield html_image(picture, "The rating of each player, and its score against each other")
    yield tagged("h2", [WINS])
    yield '<div style="overflow-x: auto; white-space: nowrap">'
    yield from html_table(_wins(standings))
    yield "</div>"
