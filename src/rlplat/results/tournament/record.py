"""What MLflow keeps of a tournament."""

from __future__ import annotations

from pathlib import Path

from rlplat.config.run import flatten
from rlplat.results.tournament.rules import Rules
from rlplat.results.tournament.standings import Standings
from rlplat.tracking.results import log_result

METRICS = {"elo": "elo", "elo_low": "low", "elo_high": "high", "score": "score"}


def record(rules: Rules, standings: Standings, files: list[Path]) -> str | None:
    """The id of its run, if that reached the store."""
    tracking, settings = rules.cfg.tracking, rules.cfg.to_dict()
    params = flatten({"env": settings["env"]})
    params |= {key: getattr(standings, key) for key in ("episodes", "seed", "opening")}
    params |= {f"player.{n}": f"{x.label}: {x.name}" for n, x in enumerate(rules.entries, 1)}
    metrics = {
        f"{name}/{player['player']}": player[key]
        for name, key in METRICS.items()
        for player in standings.players
    }
    metrics |= {"dropped": standings.dropped, "cut": standings.cut}
    place, name = (str(tracking.uri), tracking.experiment), f"tournament {standings.game}"
    return log_result(*place, name, params, metrics, files, standings.complete)
