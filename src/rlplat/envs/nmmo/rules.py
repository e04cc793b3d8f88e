"""Which game systems are on and which action heads are learnt, checked against each other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rlplat.config import NmmoConfig
from rlplat.errors import Refusal, suggest

VISION = 7
"""Tiles that the simulator shows in each direction."""
BORDER = 16
SMALLEST_MAP = 32
SYSTEMS = {
    "terrain": None,
    "resource": "terrain",
    "combat": None,
    "npc": "combat",
    "progression": None,
    "item": None,
    "equipment": "item",
    "profession": "item",
    "exchange": "item",
    "communication": None,
}
"""Each, and the system that it needs."""


class Argument(NamedTuple):
    size: int
    system: str | None
    points_at: str | None = None


HEADS = {
    "Move.Direction": Argument(5, None),
    "Attack.Style": Argument(3, "combat"),
    "Attack.Target": Argument(101, "combat", "entities"),
    "Use.InventoryItem": Argument(13, "item", "inventory"),
    "Give.InventoryItem": Argument(13, "item", "inventory"),
    "Give.Target": Argument(101, "item", "entities"),
    "Destroy.InventoryItem": Argument(13, "item", "inventory"),
    "Sell.InventoryItem": Argument(13, "exchange", "inventory"),
    "Sell.Price": Argument(99, "exchange"),
    "Buy.MarketItem": Argument(385, "exchange", "market"),
    "GiveGold.Price": Argument(99, "exchange"),
    "GiveGold.Target": Argument(101, "exchange", "entities"),
    "Comm.Token": Argument(127, "communication"),
}


def _find(name: str, choices: Iterable[str], setting: str) -> str:
    known = {choice.lower(): choice for choice in choices}
    if name.lower() not in known:
        raise Refusal(f"{setting} has no {name}. {suggest(name, known.values())}")
    return known[name.lower()]


def systems_of(cfg: NmmoConfig) -> list[str]:
    if cfg.systems == "all":
        return list(SYSTEMS)
    chosen = {_find(name, SYSTEMS, "env.systems") for name in cfg.systems}
    for name in chosen:
        for needed in filter(None, (SYSTEMS[name], "terrain" if name == "profession" else None)):
            if needed not in chosen:
                raise Refusal(f"The {name} system needs the {needed} one. Add it to env.systems.")
    return [name for name in SYSTEMS if name in chosen]


def heads_of(cfg: NmmoConfig) -> list[str]:
    """An action needs all of its arguments, so naming one head also brings its fellows."""
    systems = [None, *systems_of(cfg)]
    if cfg.heads == "all":
        return [name for name, head in HEADS.items() if head.system in systems]
    names = [*HEADS, *(name.partition(".")[0] for name in HEADS)]
    actions = {_find(name, names, "env.heads").partition(".")[0] for name in cfg.heads}
    heads = [name for name in HEADS if name.partition(".")[0] in actions]
    if not heads:
        raise Refusal("env.heads is empty, so there is nothing to learn. Try env.heads=[Move].")
    for name in heads:
        if HEADS[name].system not in systems:
            raise Refusal(f"{name} needs the {HEADS[name].system} system. Add it to env.systems.")
    return heads


def check(cfg: NmmoConfig) -> None:
    heads_of(cfg)
    if cfg.view_radius > VISION:
        raise Refusal(f"env.view_radius={cfg.view_radius} is beyond the game's {VISION} tiles.")
    if cfg.map_size < SMALLEST_MAP or cfg.map_size % 8:
        raise Refusal(f"env.map_size should be a multiple of 8, from {SMALLEST_MAP} up.")
    if cfg.team_size > cfg.agents:
        raise Refusal(f"env.team_size={cfg.team_size} is more than env.agents={cfg.agents}.")
