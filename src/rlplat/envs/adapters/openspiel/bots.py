"""OpenSpiel's Monte Carlo tree search, as an opponent."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlplat.envs.adapters.openspiel.rules import Kind, hides_information, pyspiel
from rlplat.envs.game import BotMaker
from rlplat.errors import Refusal

SIMULATIONS = 100
EXPLORATION = 2.0
ROLLOUTS = 1
MEMORY_MB = 1000
MOST_SIMULATIONS = 2**31 - 1


class Mcts:
    """It searches from the true position, and backs up the wins and losses that it proves."""

    def __init__(self, position: Callable[[], Any], simulations: int, seed: int) -> None:
        self._position, self._game, seed = position, position().get_game(), seed % 2**31
        rollouts = pyspiel.RandomRolloutEvaluator(ROLLOUTS, seed)
        self._search = pyspiel.MCTSBot(
            self._game, rollouts, EXPLORATION, simulations, MEMORY_MB, True, seed ^ 1, False
        )

    def act(self, obs: Any, mask: Any) -> int:
        return int(self._search.step(self._position()))


class SearchBots(Mapping[str, BotMaker]):
    """It lists `mcts`, and also holds `mcts_N` for any number of simulations."""

    def __init__(self, game: Any, position: Callable[[], Any]) -> None:
        self._position, self._name = position, game.get_type().short_name
        self._obstacle = _obstacle(game)

    def __getitem__(self, name: str) -> BotMaker:
        if not (match := re.fullmatch(r"mcts(?:_([0-9]+))?", name)):
            raise KeyError(name)
        if self._obstacle:
            raise Refusal(
                f"{name} cannot play {self._name}, which {self._obstacle}.\n"
                "Play against random, or against a run."
            )
        simulations = int(match[1] or SIMULATIONS)
        if not 2 <= simulations <= MOST_SIMULATIONS:  # The first only values the root.
            raise Refusal(
                f"{name} should have 2 to {MOST_SIMULATIONS:,} simulations, as mcts_1000."
            )
        return lambda agent, seed: Mcts(self._position, simulations, seed)

    def __iter__(self) -> Iterator[str]:
        return iter(() if self._obstacle else ("mcts",))

    def __len__(self) -> int:
        return 0 if self._obstacle else 1


def _obstacle(game: Any) -> str | None:
    kind = game.get_type()
    if hides_information(game):
        return "has hidden information that its search would see"
    if kind.dynamics != Kind.Dynamics.SEQUENTIAL:
        return "has simultaneous moves"
    if kind.reward_model != Kind.RewardModel.TERMINAL:
        return "pays rewards before its end"
    return None
