"""The full observation: teammates apart from enemies, who may be attacked, the time, the task."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo import codec
from rlplat.envs.adapters.nmmo.codec import (
    COLUMN,
    FOOD,
    HEALTH,
    ID,
    KIND,
    ROW,
    WATER,
    NmmoCodec,
    Overview,
)
from rlplat.envs.adapters.nmmo.rules import BORDER, VISION, entities_shown, systems_of
from rlplat.envs.game import ByAgent
from rlplat.spec import Agent, Arrays, EnvSpec, Field

DAMAGE, AGE, FREEZE, ITEM_LEVEL, ATTACKER, MESSAGE, GOLD = 4, 5, 6, 7, 8, 10, 11
LEVELS, EXPERIENCE, PLACE = slice(15, 21, 2), slice(16, 21, 2), slice(ROW, COLUMN + 1)
"""More columns of the table of entities. Those of skills are for melee, range and mage."""
TEAMMATE, ENEMY, CREATURE, SELF = range(4)
"""What one is to another. The first three are planes of `tiles`, after the terrain's."""
_TERRAIN_PLANES = 3
_TILES_OUT = np.array([0, 1, 2, 4, 6, 9, 12, 16, 24, 32, 48, 64, 128, 256])
_TICKS = np.array([8, 12, 16, 20, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768])
_ONE = 32
"""What stands for 1 among an entity's features."""
_COPIED = [HEALTH, FOOD, WATER, DAMAGE, KIND, ITEM_LEVEL, GOLD, MESSAGE]
_COPIED_SCALES = np.array([0.5, 0.25, 0.25, 1, 8, 1, 1, 0.5])
_FEATURES = 14 + len(_COPIED)


class Sightings(NamedTuple):
    """An entry for each pair of an agent and an entity that it sees."""

    agent: np.ndarray
    place: np.ndarray
    """In that agent's list of entities."""
    rows: np.ndarray
    in_reach: np.ndarray


def describe(cfg: NmmoConfig) -> EnvSpec:
    spec, shown = codec.describe(cfg), entities_shown(cfg)
    planes = _TERRAIN_PLANES + CREATURE + ("npc" in systems_of(cfg))
    obs = spec.obs | {
        "tiles": Field((planes, *spec.obs["tiles"].shape[1:]), "bool", "image"),
        "bearing": Field((int((cfg.map_size / 2 > _TILES_OUT).sum()), 3, 3), "bool", "image"),
        # The directions in which it sees teammates, and enemies, as far as the game shows.
        "sighted": Field((2, 3, 3), "bool", "image"),
        # Just hurt, frozen, leading its team; and then the time.
        "status": Field((3 + len(_TICKS),), "bool"),
    }
    if "entities" in obs:
        obs["entities"] = Field((shown, _FEATURES), "int8", "set", 1 / _ONE)
    if "Attack.Style" in spec.heads:  # Those that the enemies in sight favour: each has a counter.
        obs["styles"] = Field((3,), "bool")
    if cfg.tasks:
        obs["task"] = Field((len(cfg.tasks),), "bool")
    heads = {
        name: dataclasses.replace(head, size=shown + 1) if head.points_at == "entities" else head
        for name, head in spec.heads.items()
    }
    return dataclasses.replace(
        spec,
        obs=obs,
        heads=heads,
        codec="rlplat.envs.adapters.nmmo.full_codec.FullCodec",
        native=spec.native | {"team_size": cfg.team_size, "entities": shown},
    )


class FullCodec(NmmoCodec):
    """A teammate is never a legal target, and not to attack is always legal."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._team_size, self._shown = spec.native["team_size"], spec.native["entities"]
        self._tiles_out = _TILES_OUT[: spec.obs["bearing"].shape[0]]

    def encode(self, agents: Sequence[Agent], obs: ByAgent, info: ByAgent, view: Arrays) -> None:
        if not agents:
            return
        slots = [self.slot[agent] for agent in agents]
        if isinstance(obs, Overview):
            own, materials, seen = self._read_overview(agents, obs)
            ticks, tasks = np.array([obs.tick]), obs.tasks[slots]
            self._write_moves(slots, materials, view)
        else:
            own, materials, seen = self._read_each(agents, obs)
            ticks, tasks = (
                np.array([obs[a][key] for a in agents]) for key in ("CurrentTick", "Task")
            )
            for agent, slot in zip(agents, slots, strict=True):
                self._copy_masks_and_items(obs[agent], slot, view)
        self._write_others(slots, own, seen, view)
        self._write_surroundings(slots, own, materials, view)
        _, once_each = np.unique(seen.rows[:, ID], return_index=True)
        self._write_hostiles(slots, own, seen.rows[once_each], view)
        outwards = own[:, PLACE] - (BORDER + self._half)
        view["obs/bearing"][slots] = codec.bearing(outwards, self._tiles_out)
        status = view["obs/status"]
        status[slots, :2], status[slots, 2] = own[:, [DAMAGE, FREEZE]] > 0, self._leads(own)
        status[slots, 3:] = ticks[:, None] >= _TICKS
        if "task" in self.spec.obs:
            view["obs/task"][slots] = tasks[:, : self.spec.obs["task"].shape[0]] > 0

    def _read_overview(
        self, agents: Sequence[Agent], world: Overview
    ) -> tuple[np.ndarray, np.ndarray, Sightings]:
        own, table = np.array([world[agent] for agent in agents]), world.entities
        distances = np.maximum(*(abs(table[:, x] - own[:, x, None]) for x in (ROW, COLUMN)))
        places = (distances <= VISION).cumsum(1) - 1
        pairs = ((distances <= VISION) & (places < self._shown)).nonzero()
        immune = (table[:, KIND] < 0) | ((table[:, ID] > 0) & (table[:, AGE] < world.immunity))
        in_reach = (distances <= world.reach) & ~immune
        seen = Sightings(pairs[0], places[pairs], table[pairs[1]], in_reach[pairs])
        return own, codec.around(own, world.materials, VISION), seen

    def _read_each(
        self, agents: Sequence[Agent], obs: ByAgent
    ) -> tuple[np.ndarray, np.ndarray, Sightings]:
        lists, tiles = (np.array([obs[a][key] for a in agents]) for key in ("Entity", "Tile"))
        own = lists[np.arange(len(agents)), (lists[..., ID] == np.c_[list(agents)]).argmax(1)]
        agent, place = lists[..., ID].nonzero()
        in_reach = np.zeros(len(agent), bool)
        if "Attack.Target" in self.spec.heads:
            masks = np.array([obs[a]["ActionTargets"]["Attack"]["Target"] for a in agents], bool)
            in_reach = masks[agent, place]
        seen = Sightings(agent, place, lists[agent, place], in_reach)
        return own, tiles[..., 2].reshape(len(agents), 2 * VISION + 1, -1), seen

    def _leads(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray((rows[:, ID] > 0) & ((rows[:, ID] - 1) % self._team_size == 0))

    def _write_others(
        self, slots: list[int], own: np.ndarray, seen: Sightings, view: Arrays
    ) -> None:
        seer, rows, radius = own[seen.agent], seen.rows, self._radius
        at, offsets = np.array(slots)[seen.agent], rows[:, PLACE] - seer[:, PLACE]
        distances = np.maximum(abs(offsets[:, 0]), abs(offsets[:, 1]))
        teams = (rows[:, ID] - 1) // self._team_size, (seer[:, ID] - 1) // self._team_size
        relation = np.where(teams[0] == teams[1], TEAMMATE, ENEMY)
        relation[rows[:, ID] < 0] = CREATURE
        relation[rows[:, ID] == seer[:, ID]] = SELF
        near = (distances <= radius) & (relation != SELF)
        view["obs/tiles"][slots, _TERRAIN_PLANES:] = False
        view["obs/tiles"][
            at[near], _TERRAIN_PLANES + relation[near], *(offsets[near] + radius).T
        ] = 1
        others = relation < CREATURE
        view["obs/sighted"][slots] = False
        view["obs/sighted"][at[others], relation[others], *(np.sign(offsets[others]) + 1).T] = True
        if "entities" not in self.spec.obs:
            return
        legal = np.zeros(len(rows), bool)
        if "Attack.Target" in self.spec.heads:
            legal = seen.in_reach & (relation != TEAMMATE) & (relation != SELF)
            targets, styles = view["mask/Attack.Target"], view["mask/Attack.Style"]
            targets[slots] = False
            targets[at, seen.place], targets[slots, -1] = legal, True
            # With nobody to attack, a choice of style would only be noise to learn from.
            styles[slots, 0], styles[slots, 1:] = True, targets[slots, :-1].any(1, keepdims=True)
        experience = rows[:, EXPERIENCE]
        main_style = (experience.argmax(1)[:, None] == np.arange(3)) & (experience > 0)
        if "styles" in self.spec.obs:
            sighting, style = (main_style & (relation == ENEMY)[:, None]).nonzero()
            view["obs/styles"][slots] = False
            view["obs/styles"][at[sighting], style] = True
        flags = [relation[:, None] == np.arange(4), main_style, legal, self._leads(rows)]
        flags.append(seer[:, ATTACKER] == rows[:, ID])
        features = [_ONE * np.column_stack(flags), 8 * offsets, 8 * distances]
        features += [8 * rows[:, LEVELS].max(1), rows[:, _COPIED] * _COPIED_SCALES]
        view["obs/entities"][slots] = 0
        view["obs/entities"][at, seen.place] = np.column_stack(features).clip(-128, 127)
