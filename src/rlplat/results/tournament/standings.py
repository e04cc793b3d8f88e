"""The players in order of rating, with what each did against each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from rlplat.envs.teams import sides_of
from rlplat.errors import RunFailed
from rlplat.experience.contestants import Contestant, Scripted, Trained
from rlplat.experience.seating import home_sides
from rlplat.maths.ratings import ratings
from rlplat.results.tournament.matches import Games, Leg, Played, tables
from rlplat.results.tournament.rules import Rules
from rlplat.system.seeding import generator

MOST_LISTED = 10


@dataclass
class Standings:
    game: str
    episodes: int
    seed: int
    opening: int
    complete: bool
    """Every match that can be played was."""
    dropped: int
    """The games that met a number that is not finite. They count as draws."""
    cut: int
    """The games that `eval.max_steps` ended. They are judged by their returns so far."""
    players: list[dict[str, Any]]
    """The best first. One that finished no match is not among them."""
    matches: list[dict[str, Any]]
    """Each pair that met, from the side of the better rated."""
    notes: list[str]

    def against(self) -> dict[tuple[str, str], dict[str, Any]]:
        """Each match from both sides, by the labels of a player and its opponent."""
        return {(x["player"], x["opponent"]): x for x in self.matches} | {
            (x["opponent"], x["player"]): _record(x["losses"], x["draws"], x["wins"])
            for x in self.matches
        }


def standings(rules: Rules, legs: list[Leg], played: Played) -> Standings:
    labels, cfg = [entry.label for entry in rules.entries], rules.cfg
    wins, draws = tables(len(labels), legs, played)
    games, troubles = wins + wins.T + draws, list(_troubles(labels, legs, played))
    if not (rated := games.any(1).nonzero()[0]).size:
        raise played.stopped_by or RunFailed("\n".join(["No match was finished.", *troubles]))
    weights, among = _weights(rules, played), np.ix_(rated, rated)
    found = ratings((wins * weights)[among], (draws * weights)[among], generator(cfg.seed))
    order = np.argsort(-found.elo.round(6), kind="stable").tolist()
    players = [
        {"rank": rank, "player": labels[i], "name": rules.entries[i].name}
        | {key: round(float(getattr(found, key)[at]), 1) for key in ("elo", "low", "high")}
        | {"ahead_of_next": None if following is None else float(found.ahead[at, following])}
        | _record(wins[i].sum(), draws[i].sum(), wins[:, i].sum())
        for rank, (at, following) in enumerate(itertools.pairwise([*order, None]), 1)
        for i in [rated[at]]
    ]
    matches = [
        {"player": labels[i], "opponent": labels[j]} | _record(wins[i, j], draws[i, j], wins[j, i])
        for i, j in itertools.combinations(rated[order], 2)
        if games[i, j]
    ]
    counted = [x for leg, x in played.counts.items() if games[leg.pair]]
    dropped, cut = sum(x.dropped for x in counted), sum(x.cut for x in counted)
    notes = [
        *rules.notes,
        *troubles,
        *_endings(rules, dropped, cut),
        *_cautions(rules, wins, draws),
    ]
    settings = (rules.game, cfg.eval.episodes, cfg.seed, rules.opening)
    complete = len(played.counts) == len(legs)
    return Standings(*settings, complete, dropped, cut, players, matches, notes)


def _record(wins: int, draws: int, losses: int) -> dict[str, Any]:
    score = float((wins + draws / 2) / (wins + draws + losses))
    return {"wins": int(wins), "draws": int(draws), "losses": int(losses), "score": score}


def _weights(rules: Rules, played: Played) -> np.ndarray:
    """What an episode of each pair counts for. A game that is played again is no new evidence."""
    steady = [rules.repeats and _may_never_vary(x) for x in rules.players]
    repeated = np.outer(steady, steady)
    for leg, games in played.counts.items():
        seats = home_sides(rules.source.spec, rules.players[leg.home], rules.players[leg.away])
        if _results_vary(games, leg.episodes, len(seats)):
            repeated[leg.home, leg.away] = repeated[leg.away, leg.home] = False
    distinct = 2 if (sides := len(sides_of(rules.source.spec))) == 2 else 2 * sides
    return np.where(repeated, min(1, distinct / rules.cfg.eval.episodes), 1.0)


def _may_never_vary(player: Contestant) -> bool:
    return isinstance(player, Scripted) or (isinstance(player, Trained) and player.greedy)


def _results_vary(games: Games, episodes: int, seats: int) -> bool:
    """Whether these counts are impossible if all the games from a seat have one result."""
    fewest, most = episodes // seats, math.ceil(episodes / seats)
    return not all(
        any(n * fewest <= count <= n * most for n in range(seats + 1))
        for count in (games.wins, games.draws, games.losses)
    )


def _troubles(labels: list[str], legs: list[Leg], played: Played) -> Iterator[str]:
    failures = sorted(played.failures.items())
    for (i, j), cause in failures[:MOST_LISTED]:
        yield f"{labels[i]} against {labels[j]} is left out: {cause}"
    if len(failures) > MOST_LISTED:
        yield f"{len(failures) - MOST_LISTED} more matches failed, and are left out."
    if unplayed := {leg.pair for leg in legs if leg not in played.counts} - set(played.failures):
        yield f"The tournament was stopped, and lacks {len(unplayed)} of its matches."


def _endings(rules: Rules, dropped: int, cut: int) -> Iterator[str]:
    if dropped:
        yield f"{dropped:,} of the games met a number that is not finite, and count as draws."
    if cut:
        yield (
            f"{cut:,} of the games were cut at eval.max_steps={rules.cfg.eval.max_steps}, and are "
            "judged by their returns so far."
        )


def _cautions(rules: Rules, wins: np.ndarray, draws: np.ndarray) -> Iterator[str]:
    spec, points = rules.source.spec, wins + draws
    for i, (entry, player) in enumerate(zip(rules.entries, rules.players, strict=True)):
        if (sides := player.plays(spec)) != set(sides_of(spec)):
            yield (
                f"{entry.label} plays only {', '.join(sorted(sides))}, so its rating includes "
                "whatever advantage that gives."
            )
        if not points[i].any() and not points[:, i].any():
            yield f"{entry.label} finished no match, and has no rating."
        elif not points[:, i].any():
            yield f"{entry.label} won every game, so its true rating may be any higher."
        elif not points[i].any():
            yield f"{entry.label} lost every game, so its true rating may be any lower."
    groups = connected_components(points, directed=False)[1][(points + points.T).any(1)]
    if len(set(groups)) > 1:
        yield "The players form groups that never met. Ratings compare only within a group."
    if rules.repeats:
        yield (
            "This game starts alike every time, so players that never vary repeat their games. "
            "A match among greedy runs and bots counts as one game from each seat, unless its "
            "results vary. Try --opening 2, or eval.greedy=false."
        )
