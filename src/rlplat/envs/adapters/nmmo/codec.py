"""What an agent sees of Neural MMO, and how its choices become the game's actions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo.rules import BORDER, HEADS, VISION, extras_shown, heads_of, teams_of
from rlplat.envs.game import ByAgent, Codec
from rlplat.spec import Agent, Arrays, EnvSpec, Field, Head

ID, KIND, ROW, COLUMN, HEALTH, FOOD, WATER = 0, 1, 2, 3, 12, 13, 14
"""Columns of the game's table of entities."""
_HOSTILE, _SCRUB = 3, 3  # a kind of entity, and a material
_MATERIALS = np.arange(16)
_IMPASSABLE = np.isin(_MATERIALS, (0, 1, 5, 14, 15))  # void, water, stone, ocean, fish
_PLANES = np.stack([_MATERIALS == 1, _MATERIALS == 4, _IMPASSABLE])  # water, food, obstacles
_STEPS = np.array([(-1, 0), (1, 0), (0, 1), (0, -1)])  # the game's order: north, south, east, west
_OUTWARDS = np.array([0.25, 0.5, 0.75, 0.875])
_ROUTE_LENGTHS = range(0, 16, 2)  # A step towards a place and one away from it differ by two.
_DANGER_RANGES = np.arange(3, VISION + 1)  # A creature strikes from three tiles away.
_GAUGES = [(FOOD, 5), (WATER, 5), (HEALTH, 10)]
_GAUGE_COLUMN = np.concatenate([np.full(100 // step, column) for column, step in _GAUGES])
_GAUGE_LEVEL = np.concatenate([np.arange(step, 101, step) for _, step in _GAUGES])
_SET_SCALE = 1 / 32
_SETS = {
    "entities": ("Entity", 100, 31),
    "inventory": ("Inventory", 12, 16),
    "market": ("Market", 384, 16),
}


class Overview(dict[Agent, np.ndarray]):
    """Every player's row of the table of entities, and the map: all observations in one."""

    materials: np.ndarray
    entities: np.ndarray
    """The whole table, with the other creatures."""
    tick: int
    tasks: np.ndarray
    """Each player's task, as the simulator's observation has it."""
    reach: int
    immunity: int
    """The age below which a player cannot be attacked."""


def describe(cfg: NmmoConfig) -> EnvSpec:
    """With the basic observation."""
    side = 2 * cfg.view_radius + 1
    obs = {
        # Water, food, obstacles and other players.
        "tiles": Field((4, side, side), "bool", "image"),
        # How far out from the map's centre, drawn so that it turns and mirrors as the tiles do.
        "bearing": Field((len(_OUTWARDS), 3, 3), "bool", "image"),
        # Food, water and health, each as a row of lamps that are lit up to its level.
        "gauges": Field((len(_GAUGE_LEVEL),), "bool"),
    }
    extras = {
        "scrub": (1, side, side),
        "hostiles": (len(_DANGER_RANGES), 3, 3),
        "routes": (2 * len(_ROUTE_LENGTHS), 3, 3),
    }
    obs |= {name: Field(extras[name], "bool", "image") for name in extras_shown(cfg)}
    heads = {
        name: Head(HEADS[name].size, masked=True, points_at=HEADS[name].points_at)
        for name in heads_of(cfg)
    }
    for key, (_, *shape) in _SETS.items():
        if any(head.points_at == key for head in heads.values()):
            obs[key] = Field(tuple(shape), "int8", "set", _SET_SCALE)
    return EnvSpec(
        agents=tuple(range(1, cfg.agents + 1)),
        obs=obs,
        heads=heads,
        teams=tuple(tuple(player - 1 for player in team) for team in teams_of(cfg)),
        codec="rlplat.envs.adapters.nmmo.codec.NmmoCodec",
        native={"map_size": cfg.map_size},
        multi_agent=True,
    )


def bearing(offsets: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`[agents, levels, 3, 3]`: a lamp on each side towards which an offset passes a level."""
    lamps = np.zeros((len(offsets), len(levels), 3, 3), bool)
    lamps[:, :, *(1 + _STEPS).T] = (offsets @ _STEPS.T)[:, None] > levels[:, None]
    return lamps


def around(own: np.ndarray, grid: np.ndarray, radius: int) -> np.ndarray:
    """The square of `grid` about each agent."""
    windows = sliding_window_view(grid, (2 * radius + 1,) * 2)
    return np.asarray(windows[own[:, ROW] - radius, own[:, COLUMN] - radius])


def dangers(offsets: np.ndarray) -> np.ndarray:
    """`[agents, ranges, 3, 3]`, from `[agents, creatures, 2]`. Those out of sight do not count.

    A lamp on the agent's tile, and on each next to it, that has a creature within that range.
    """
    agents, creatures = (abs(offsets).max(-1) <= VISION).nonzero()
    rows, columns = abs(offsets[agents, creatures].T[..., None] - np.arange(-1, 2))
    nearest = np.full((len(offsets), 3, 3), 2 * VISION)
    np.minimum.at(nearest, agents, np.maximum(rows[:, :, None], columns[:, None]))
    return np.asarray(nearest[:, None] <= _DANGER_RANGES[:, None, None])


def _with_neighbours(rows: np.ndarray) -> np.ndarray:
    grown = rows | rows << 1 | rows >> 1
    grown[1:] |= rows[:-1]
    grown[:-1] |= rows[1:]
    return np.asarray(grown)


def routes(materials: np.ndarray) -> np.ndarray:
    """`[agents, 2 × lengths, 3, 3]`, from each agent's own view and nothing beyond it.

    For food and then for a shore, a lamp on each side from which a walk of that length gets there.
    For speed, a row of tiles is the bits of one number, and the agents are the last axis.
    """
    side = materials.shape[-1]
    bits = 1 << np.arange(side, dtype=np.uint16)
    water, food, blocked = (_PLANES.take(materials, 1) @ bits).swapaxes(1, 2).copy()
    open_tiles = (bits.sum(dtype=np.uint16) & ~blocked)[:, None]
    reached = np.stack([food, _with_neighbours(water)], 1) & open_tiles
    rows, columns = (side // 2 + _STEPS).T
    lamps = np.zeros((len(materials), 2, len(_ROUTE_LENGTHS), 3, 3), bool)
    for level in range(len(_ROUTE_LENGTHS)):
        lamps[:, :, level][:, :, *(1 + _STEPS).T] = reached[rows].T & bits[columns]
        for _ in range(_ROUTE_LENGTHS.step):
            reached = _with_neighbours(reached) & open_tiles
    return lamps.reshape(len(materials), -1, 3, 3)


def _anonymous(rows: np.ndarray) -> np.ndarray:
    """Who it is says nothing; what it is does."""
    rows[:, ID] = np.sign(rows[:, ID]) / _SET_SCALE
    return rows.clip(-128, 127)


class NmmoCodec(Codec):
    """Takes the game's own observations, or an `Overview`, which gives the same arrays."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._radius = spec.obs["tiles"].shape[-1] // 2
        self._half = spec.native["map_size"] / 2
        self._arguments = [(*name.split("."), f"action/{name}") for name in spec.heads]

    def encode(self, agents: Sequence[Agent], obs: ByAgent, info: ByAgent, view: Arrays) -> None:
        if not isinstance(obs, Overview):
            for agent in agents:
                self._encode_one(obs[agent], self.slot[agent], view)
        elif agents:
            self._encode_all(agents, obs, view)

    def _encode_all(self, agents: Sequence[Agent], world: Overview, view: Arrays) -> None:
        slots = [self.slot[agent] for agent in agents]
        own, everyone = np.stack([world[agent] for agent in agents]), np.stack(list(world.values()))
        crowd = np.zeros(world.materials.shape, np.int16)
        np.add.at(crowd, (everyone[:, ROW], everyone[:, COLUMN]), 1)
        materials = around(own, world.materials, VISION)
        self._write(slots, own, materials, around(own, crowd, self._radius), view)
        self._write_hostiles(slots, own, world.entities, view)
        self._write_moves(slots, materials, view)

    def _write_moves(self, slots: list[int], materials: np.ndarray, view: Arrays) -> None:
        beside = materials[:, *(VISION + _STEPS).T]
        view["mask/Move.Direction"][slots, :4] = ~_IMPASSABLE[beside]
        view["mask/Move.Direction"][slots, 4] = True

    def _encode_one(self, obs: dict[str, Any], slot: int, view: Arrays) -> None:
        radius, entities = self._radius, obs["Entity"]
        materials = obs["Tile"][:, 2].reshape(2 * VISION + 1, -1)
        own = entities[[np.argmax(entities[:, ID] == obs["AgentId"])]]
        offsets = entities[:, [ROW, COLUMN]] - own[:, [ROW, COLUMN]]
        crowd = np.zeros((2 * radius + 1,) * 2, np.int16)
        np.add.at(
            crowd,
            tuple(offsets[(entities[:, ID] > 0) & (abs(offsets).max(1) <= radius)].T + radius),
            1,
        )
        self._write([slot], own, materials[None], crowd[None], view)
        self._write_hostiles([slot], own, entities, view)
        self._copy_masks_and_items(obs, slot, view)
        if "entities" in self.spec.obs:
            rows = entities.copy()
            rows[:, [ROW, COLUMN]] = 4 * offsets * (rows[:, [ID]] != 0)
            view["obs/entities"][slot] = _anonymous(rows)

    def _copy_masks_and_items(self, obs: dict[str, Any], slot: int, view: Arrays) -> None:
        for action, argument, _ in self._arguments:
            view[f"mask/{action}.{argument}"][slot] = obs["ActionTargets"][action][argument]
        for key in self.spec.obs.keys() & {"inventory", "market"}:
            view[f"obs/{key}"][slot] = _anonymous(obs[_SETS[key][0]].copy())

    def _write(
        self,
        slots: list[int],
        own: np.ndarray,
        materials: np.ndarray,
        crowd: np.ndarray,
        view: Arrays,
    ) -> None:
        crowd[:, self._radius, self._radius] -= 1
        view["obs/tiles"][slots, 3] = crowd > 0
        outwards = (own[:, [ROW, COLUMN]] - (BORDER + self._half - 0.5)) / self._half
        self._write_surroundings(slots, own, materials, view)
        view["obs/bearing"][slots] = bearing(outwards, _OUTWARDS)

    def _write_hostiles(
        self, slots: list[int], own: np.ndarray, entities: np.ndarray, view: Arrays
    ) -> None:
        if "hostiles" not in self.spec.obs:
            return
        places = entities[entities[:, KIND] == _HOSTILE][:, [ROW, COLUMN]]
        view["obs/hostiles"][slots] = dangers(places - own[:, None, [ROW, COLUMN]])

    def _write_surroundings(
        self, slots: list[int], own: np.ndarray, materials: np.ndarray, view: Arrays
    ) -> None:
        near = slice(VISION - self._radius, VISION + self._radius + 1)
        view["obs/tiles"][slots, :3] = _PLANES[:, materials[:, near, near]].swapaxes(0, 1)
        if "scrub" in self.spec.obs:
            view["obs/scrub"][slots, 0] = materials[:, near, near] == _SCRUB
        if "routes" in self.spec.obs:
            view["obs/routes"][slots] = routes(materials)
        view["obs/gauges"][slots] = own[:, _GAUGE_COLUMN] >= _GAUGE_LEVEL

    def decode(self, agents: Sequence[Agent], view: Arrays) -> dict[Agent, Any]:
        actions: dict[Agent, Any] = {agent: {} for agent in agents}
        for action, argument, name in self._arguments:
            chosen = view[name].tolist()
            for agent in agents:
                actions[agent].setdefault(action, {})[argument] = chosen[self.slot[agent]]
        return actions
