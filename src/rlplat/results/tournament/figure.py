"""A tournament in one figure: the ratings, and beside them each player's score against each."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlplat.results.comparison.figures import COLOURS, WIDTH
from rlplat.results.tournament.standings import Standings

NUMBERED_UP_TO = 10
"""Players. With more, a cell is too small for its score."""


def standings_figure(standings: Standings) -> Figure:
    count = len(standings.players)
    height = 1.4 + count * (0.36 if count <= NUMBERED_UP_TO else 0.18)
    longest = max(len(x["player"]) for x in standings.players)
    figure = Figure((WIDTH + 0.07 * max(0, longest - 16), height), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    _draw_scores(right, standings)
    _draw_ratings(left, standings.players)
    figure.suptitle(textwrap.fill(standings.game, 80), fontsize=10)
    return figure


def _draw_ratings(axes: Any, players: list[dict[str, Any]]) -> None:
    rows = np.arange(len(players))
    elo, low, high = (np.array([x[key] for x in players]) for key in ("elo", "low", "high"))
    axes.barh(rows, high - low, 0.6, low, color=COLOURS[0], alpha=0.45)
    axes.vlines(elo, rows - 0.3, rows + 0.3, "black")
    axes.use_sticky_edges = False
    axes.set_yticks(rows, [f"{x['player']} ({x['rank']})" for x in players])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Elo, 95% interval")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="y", visible=False)


def _draw_scores(axes: Any, standings: Standings) -> None:
    labels = [x["player"] for x in standings.players]
    scores = np.full((len(labels), len(labels)), np.nan)
    for (player, opponent), record in standings.against().items():
        scores[labels.index(player), labels.index(opponent)] = 100 * record["score"]
    image = axes.imshow(scores, cmap="RdBu", vmin=0, vmax=100, aspect="auto", interpolation="none")
    axes.set_facecolor("0.8")
    if len(labels) <= NUMBERED_UP_TO:
        for row, column in np.argwhere(~np.isnan(scores)):
            score = scores[row, column]
            colour = "white" if abs(score - 50) > 30 else "black"
            axes.text(column, row, f"{score:.0f}", ha="center", va="center", color=colour, size=7)
    else:
        axes.figure.colorbar(image, aspect=40)
    columns = range(0, len(labels), 1 + (len(labels) - 1) // NUMBERED_UP_TO)
    axes.set_xticks(columns, [str(column + 1) for column in columns])
    axes.set_xlabel("Score in %, against player")
    axes.tick_params(left=False)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
