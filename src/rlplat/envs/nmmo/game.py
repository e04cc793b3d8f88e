"""The adapter for Neural MMO."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.config import NmmoConfig
from rlplat.envs.drawing import draw_grid
from rlplat.envs.game import ByAgent, Game, Outcome, Purpose
from rlplat.envs.nmmo import codec, rules
from rlplat.envs.nmmo.install import install
from rlplat.imports import search_also
from rlplat.spec import EnvSpec
from rlplat.units import MIB

_VOID, _WATER, _GRASS, _SCRUB = (60, 60, 70), (160, 200, 235), (235, 240, 220), (225, 215, 170)
_FOOD, _STONE, _RESOURCE = (170, 210, 160), (185, 185, 190), (225, 232, 210)
_PLAYER, _NPC = (215, 25, 35), (110, 85, 70)
_TERRAIN = [_VOID, _WATER, _GRASS, _SCRUB, _FOOD, _STONE, *[_RESOURCE] * 8, _WATER, _WATER]
"""By the game's material numbers, and pale, so that those who walk on it stand out."""


class NmmoGame(Game):
    memory = 120 * MIB

    @classmethod
    def maker(cls, cfg: NmmoConfig) -> Callable[..., Game]:
        rules.check(cfg)
        return functools.partial(cls, cfg, install(cfg.auto_install))

    def __init__(self, cfg: NmmoConfig, build: Path, purpose: Purpose) -> None:
        search_also(build, first=True)
        from rlplat.envs.nmmo.world import World, game_config

        self.cfg, self.only_moves = cfg, rules.heads_of(cfg) == ["Move.Direction"]
        self.world = World(game_config(cfg, unseen=purpose != "train", **self.more_settings()))
        self._overview, self._quick = self.only_moves, False

    def more_settings(self) -> dict[str, Any]:
        """For a subclass: any of the game's own settings, by their upper-case names."""
        return {}

    def describe(self) -> EnvSpec:
        return codec.describe(self.cfg)

    def reset(self, seed: int) -> Outcome:
        from rlplat.envs.nmmo.world import is_unaltered

        world, kind = self.world, type(self)
        obs, _ = world.reset(seed)
        self._overview = self.only_moves and is_unaltered(world)
        # A subclass's own reset may set tasks, and its own step may read the game's records.
        inherited = kind.reset is NmmoGame.reset and kind.step is NmmoGame.step
        self._quick = self._overview and inherited and world.plays_for_survival()
        return Outcome(sorted(world.agents), world.overview() if self._overview else obs, {})

    def step(self, actions: ByAgent) -> Outcome:
        world = self.world
        if self._quick:
            obs, rewards = world.quick_step(actions)
        else:
            obs, rewards, *_ = world.step(actions)
            obs = world.overview() if self._overview else obs
        acting = sorted(world.agents)
        return Outcome(
            acting, obs, {}, rewards, {} if acting else dict.fromkeys(world.realm.players, True)
        )

    def render(self) -> np.ndarray:
        """From above: players are red crosses, and other creatures brown dots."""
        cells, realm = self.world.tile_map[:, :, 2].copy(), self.world.realm
        for npc in realm.npcs.values():
            cells[npc.pos] = len(_TERRAIN)
        for row, column in (player.pos for player in realm.players.values()):
            cells[row - 1 : row + 2, column] = len(_TERRAIN) + 1
            cells[row, column - 1 : column + 2] = len(_TERRAIN) + 1
        edge = rules.BORDER - 2
        return draw_grid(cells[edge:-edge, edge:-edge], [*_TERRAIN, _NPC, _PLAYER])
