"""Gives a game that draws from global generators a stream of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import BotMaker, ByAgent, Game, Outcome
from rlplat.spec import Agent, EnvSpec
from rlplat.system.seeding import OwnGenerators


class IsolatedGame(Game):
    """Its episodes then depend on their seeds alone, not on what else the process draws."""

    def __init__(self, make: Callable[[], Game], libraries: Sequence[str], seed: int) -> None:
        self._generators = OwnGenerators(libraries)
        self._generators.seed(seed)
        with self._generators:
            self.game = make()

    def describe(self) -> EnvSpec:
        with self._generators:
            return self.game.describe()

    def reset(self, seed: int) -> Outcome:
        self._generators.seed(seed)
        with self._generators:
            return self.game.reset(seed)

    def step(self, actions: ByAgent) -> Outcome:
        with self._generators:
            return self.game.step(actions)

    def state(self) -> np.ndarray:
        return self.game.state()  # Outside its stream: an episode is the same with or without.

    def winning_agents(self) -> Sequence[Agent] | None:
        return self.game.winning_agents()

    def bots(self) -> Mapping[str, BotMaker]:
        return self.game.bots()

    def bot_view(self, agent: Agent, outcome: Outcome) -> tuple[Any, Any]:
        return self.game.bot_view(agent, outcome)

    def render(self) -> np.ndarray | None:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def isolated(make: Callable[[], Game], libraries: Sequence[str], seed: int) -> Game:
    return IsolatedGame(make, libraries, seed) if libraries else make()
