"""The adapter for Neural MMO."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo import codec, full_codec, rules
from rlplat.envs.adapters.nmmo.install import install
from rlplat.envs.adapters.nmmo.picture import draw_world
from rlplat.envs.game import BotMaker, ByAgent, Game, Outcome, Purpose
from rlplat.spec import Agent, EnvSpec
from rlplat.system.imports import search_also
from rlplat.system.units import MIB


class NmmoGame(Game):
    memory = 120 * MIB

    @classmethod
    def maker(cls, cfg: NmmoConfig) -> Callable[..., Game]:
        rules.check(cfg)
        return functools.partial(cls, cfg, install(cfg.auto_install))

    def __init__(self, cfg: NmmoConfig, build: Path, purpose: Purpose) -> None:
        search_also(build, first=True)
        from rlplat.envs.adapters.nmmo.ledger import weights_of
        from rlplat.envs.adapters.nmmo.world import World, game_config

        self.cfg, self._full, self._weights = cfg, rules.has_full_observation(cfg), weights_of(cfg)
        actions = {name.partition(".")[0] for name in rules.heads_of(cfg)}
        self.only_moves = actions <= ({"Move", "Attack"} if self._full else {"Move"})
        """Observations can be read off the table of entities. False asks for the simulator's."""
        self.world = World(game_config(cfg, unseen=purpose != "train", **self.more_settings()))
        self._overview, self._quick, self._for_survival = self.only_moves, False, False

    def more_settings(self) -> dict[str, Any]:
        """For a subclass: any of the game's own settings, by their upper-case names."""
        return {}

    def describe(self) -> EnvSpec:
        from rlplat.envs.adapters.nmmo.ledger import logged

        spec = (full_codec if self._full else codec).describe(self.cfg)
        return dataclasses.replace(spec, info=dict.fromkeys(logged(self.cfg), "last"))

    def reset(self, seed: int) -> Outcome:
        from rlplat.envs.adapters.nmmo.world import is_unaltered

        world, kind = self.world, type(self)
        obs, _ = world.reset(seed)
        self._overview = self.only_moves and is_unaltered(world)
        # A subclass's own reset may set tasks, and its own step may read the game's records.
        inherited = kind.reset is NmmoGame.reset and kind.step is NmmoGame.step
        self._quick = self._overview and inherited and world.needs_no_records()
        self._for_survival = self._quick and world.plays_for_survival()
        return Outcome(sorted(world.agents), world.overview() if self._overview else obs, {})

    def step(self, actions: ByAgent) -> Outcome:
        world = self.world
        if not world.realm.tick:
            from rlplat.envs.adapters.nmmo.ledger import Ledger

            self._ledger = Ledger(self.cfg, world, self._weights)
        ledger = self._ledger
        ledger.begin_tick()
        obs: ByAgent
        if self._quick:
            obs, rewards = world.quick_step(actions, ledger.record)
        else:
            with ledger.listening():
                obs, rewards, *_ = world.step(actions)
            # What the simulator gives the dead is a placeholder, and no view of the world.
            living = {agent: x for agent, x in obs.items() if agent in world.realm.players}
            obs = world.overview() if self._overview else living
        if self.cfg.game == "survival":  # Its last survivor has won, and plays on.
            acting, decided = sorted(world.agents), False
        else:  # The simulator's list of agents misses those whom a game has killed or revived.
            decided = bool(world.game.winners)
            acting = [] if world.game.is_over else sorted(world.realm.players)
        winners = [] if acting else list(self.winning_agents())
        info = ledger.end_tick(winners, tasks_were_run=not self._for_survival)
        cut = {} if acting or decided else dict.fromkeys(world.realm.players, True)
        return Outcome(acting, obs, info, ledger.rewards(rewards, winners), cut)

    def winning_agents(self) -> Sequence[int]:
        return sorted(self.world.game.winners or ())

    def bots(self) -> Mapping[str, BotMaker]:
        from rlplat.envs.adapters.nmmo.bots import bots_for

        return bots_for(self.world)

    def bot_view(self, agent: Agent, outcome: Outcome) -> tuple[Any, Any]:
        """The simulator's own `Observation`, in which no teammate shows."""
        from rlplat.envs.adapters.nmmo.bots import without_teammates

        return without_teammates(self.world.observation(agent), self.cfg.team_size), None

    def render(self) -> np.ndarray:
        goal = self.cfg.game in ("race_to_center", "king_of_the_hill")
        return draw_world(self.world, self.cfg.team_size, goal, self.cfg.game == "protect_the_king")
