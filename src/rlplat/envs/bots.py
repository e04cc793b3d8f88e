"""Scripted players. They act in the environment's process, where they may see the game itself."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from rlplat.envs.game import Bot, BotMaker, Codec, Game, Outcome
from rlplat.envs.isolated import IsolatedGame
from rlplat.envs.layers import layers_of
from rlplat.errors import Refusal, RunFailed, suggest
from rlplat.spec import Agent, Arrays
from rlplat.system.imports import constructor
from rlplat.system.seeding import LIGHT, OwnGenerators, Stream, derive

BotName = str | dict[str, Any]
"""One of the game's own, or a user's by its dotted path or its `_target_`."""


class Bots:
    """Those of one game. Each is made for one seat and one episode, from that episode's seed."""

    def __init__(self, game: Game, names: Sequence[BotName], codec: Codec) -> None:
        self._game, self._names, self._codec = game, names, codec
        self._makers = [_maker(game, name) for name in names]
        self.start(0)

    def start(self, seed: int) -> None:
        self._seed = seed
        self._seated: dict[Agent, Bot] = {}

    def actions(self, outcome: Outcome, view: Arrays) -> dict[Agent, Any]:
        """`view` is the game's row of a step buffer, whose `bot` says who plays each slot."""
        numbers, actions = view["bot"].tolist(), {}
        for agent in outcome.acting:
            if number := numbers[slot := self._codec.slot[agent]]:
                if agent not in self._seated:
                    seed = derive(self._seed, Stream.BOTS, slot)
                    self._seated[agent] = self._makers[number - 1](agent, seed)
                actions[agent] = self._seated[agent].act(*self._game.bot_view(agent, outcome))
                self._check(self._names[number - 1], agent, actions[agent], view)
        return actions

    def _check(self, name: BotName, agent: Agent, action: Any, view: Arrays) -> None:
        """Many games would take an illegal move for a loss, and so give the learner wins."""
        try:
            self._codec.check_action(agent, action, view)
        except ValueError as error:
            raise RunFailed(
                f"As {agent}, the bot {name['_target_'] if isinstance(name, dict) else name} chose "
                f"{action!r}, which {error}.\nHave its act(obs, mask) return a legal action."
            ) from None


def _maker(game: Game, name: BotName) -> BotMaker:
    if isinstance(name, str) and "." in name:
        name = {"_target_": name}
    if isinstance(name, dict):
        return _users_maker(game.game if isinstance(game, IsolatedGame) else game, name)
    bots = game.bots()
    try:
        return bots[next((known for known in bots if known.lower() == name.lower()), name)]
    except KeyError:
        hint = suggest(name, bots) if bots else "This environment has no bots of its own."
        raise Refusal(
            f"{name} is neither a bot nor a run. {hint}\n"
            "An opponent is random, a bot, a run's folder or checkpoint, or your module.BotClass."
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
