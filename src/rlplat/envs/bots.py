"""Scripted players. They act in the environment's process, where they may see the game itself."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import Bot, BotMaker, Game, Outcome
from rlplat.envs.isolated import IsolatedGame
from rlplat.envs.layers import layers_of
from rlplat.errors import Refusal, suggest
from rlplat.imports import constructor
from rlplat.seeding import LIGHT, OwnGenerators, Stream, derive
from rlplat.spec import Agent

BotName = str | dict[str, Any]
"""One of the game's own, or the `_target_` of a user's."""


class Bots:
    """Those of one game. Each is made for one seat and one episode, from that episode's seed."""

    def __init__(self, game: Game, names: Sequence[BotName], slot: dict[Agent, int]) -> None:
        self._game, self._slot = game, slot
        self._makers = [_maker(game, name) for name in names]
        self.start(0)

    def start(self, seed: int) -> None:
        self._seed = seed
        self._seated: dict[Agent, Bot] = {}

    def actions(self, outcome: Outcome, seats: np.ndarray) -> dict[Agent, Any]:
        """`seats` `[N]` holds each slot's bot, counted from 1, or 0 for none."""
        numbers, actions = seats.tolist(), {}
        for agent in outcome.acting:
            if number := numbers[slot := self._slot[agent]]:
                if agent not in self._seated:
                    seed = derive(self._seed, Stream.BOTS, slot)
                    self._seated[agent] = self._makers[number - 1](agent, seed)
                actions[agent] = self._seated[agent].act(*self._game.bot_view(agent, outcome))
        return actions


def _maker(game: Game, name: BotName) -> BotMaker:
    if isinstance(name, dict):
        return _users_maker(game.game if isinstance(game, IsolatedGame) else game, name)
    bots = game.bots()
    try:
        return bots[next((known for known in bots if known.lower() == name.lower()), name)]
    except KeyError:
        hint = suggest(name, bots) if bots else "This environment has no bots of its own."
        raise Refusal(
            f"{name} is neither a bot nor a run. {hint}\n"
            "An opponent is random, a bot, a run's folder or checkpoint, or the _target_ of a bot."
        ) from None


def _users_maker(game: Game, settings: dict[str, Any]) -> BotMaker:
    build = constructor(settings, "The opponent")
    takes = inspect.signature(build.func).parameters.keys() - build.keywords.keys()
    if isinstance(build.func, type) and not hasattr(build.func, "act"):
        raise Refusal(f"{settings['_target_']} is no bot. Give it a method act(obs, mask).")
    env = (layers_of(game)[1:] or [game])[0]

    def make(agent: Agent, seed: int) -> Bot:
        offered = {"agent": agent, "seed": seed, "env": env}
        return _Seeded(build, {key: x for key, x in offered.items() if key in takes}, seed)

    return make


class _Seeded:
    """A user's bot, with global generators of its own, so that its episodes can be replayed."""

    def __init__(self, build: Any, arguments: dict[str, Any], seed: int) -> None:
        self._generators = OwnGenerators(LIGHT)
        self._generators.seed(seed)
        with self._generators:
            self._bot = build(**arguments)

    def act(self, obs: Any, mask: Any) -> Any:
        with self._generators:
            return self._bot.act(obs, mask)
