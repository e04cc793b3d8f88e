"""Scores that take matches beyond a run's own evaluation. `scores.py` calls these."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlplat.envs.source import probe
from rlplat.experience.evaluation.play import play_match
from rlplat.modules.opponents import Opponents
from rlplat.results.policy import open_saved
from rlplat.storage.folder import RunFolder


def match(run: Path, home: Path | str, away: Path | str, episodes: int) -> dict[str, Any]:
    """In the game of `run`, on its evaluation's seeds."""
    cfg = open_saved(run).cfg
    cfg.eval.episodes, source = episodes, probe(cfg.env, ask_state=False)
    players = Opponents(source, None)
    return play_match(cfg, source, players.named(str(home)), players.named(str(away)))


def worst_win_rate(*opponents: str, episodes: int) -> Callable[[Path], float]:
    def measure(run: Path) -> float:
        results = {name: match(run, run, name, episodes) for name in opponents}
        for name, result in results.items():
            rates = "wins {win_rate:.1%}, draws {draw_rate:.1%}, losses {loss_rate:.1%}"
            print(f"{run} against {name}: {rates.format(**result)}")
        return min(result["win_rate"] for result in results.values())

    return measure


def progress_of_each_side(run: Path) -> float:
    """The least that a side has gained on its first checkpoint, against one same opponent.

    That opponent is the other side at its first checkpoint, and then at its last.
    """
    early, gains = RunFolder(run).numbered()[-1], []
    for label, opponent in (("early", early), ("final", run)):
        before, after = (match(run, home, opponent, 1000)["teams"] for home in (early, run))
        for team in after:
            first, last = (side[team]["return_mean"] for side in (before, after))
            print(
                f"{team} against the {label} opponent: {first:.2f} at {early.stem}, then {last:.2f}"
            )
            gains.append(last - first)
    return min(gains)
