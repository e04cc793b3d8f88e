"""The game, its systems and the action heads that are learnt, checked against each other."""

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


class Mode(NamedTuple):
    needs: tuple[str, ...] = ()
    """The systems without which it cannot be played."""
    minigame: bool = False
    """It has no other systems unless they are asked for, and its task is its rule."""
    in_teams: bool = False


GAMES = {
    "survival": Mode(),
    "race_to_center": Mode(("terrain", "resource"), True),
    "king_of_the_hill": Mode(("terrain", "resource", "combat", "communication"), True, True),
    "team_battle": Mode(("combat",), in_teams=True),
    "protect_the_king": Mode(("combat",), in_teams=True),
    "sandwich": Mode(("terrain", "combat", "npc", "communication"), True, True),
}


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


def find(name: object, choices: Iterable[str], setting: str) -> str:
    """The choice that is `name`, in whichever case it was typed."""
    known = {choice.lower(): choice for choice in choices}
    if str(name).lower() not in known:
        raise Refusal(f"{setting} has no {name}. {suggest(name, known.values())}")
    return known[str(name).lower()]


def mode_of(cfg: NmmoConfig) -> Mode:
    if cfg.game not in GAMES:
        raise Refusal(f"env.game has no {cfg.game}. {suggest(cfg.game, GAMES)}")
    return GAMES[cfg.game]


def teams_of(cfg: NmmoConfig) -> list[list[int]]:
    """The players of each team, who are numbered from 1. The first is its leader."""
    players = list(range(1, cfg.agents + 1))
    return [players[i : i + cfg.team_size] for i in range(0, cfg.agents, cfg.team_size)]


def require_system(cfg: NmmoConfig, system: str | None, what: str) -> None:
    if system and system not in systems_of(cfg):
        raise Refusal(f"{what} needs the {system} system. Add it to env.systems.")


def systems_of(cfg: NmmoConfig) -> list[str]:
    if cfg.systems == "all":
        mode = mode_of(cfg)
        return list(mode.needs if mode.minigame else SYSTEMS)
    chosen = {find(name, SYSTEMS, "env.systems") for name in cfg.systems}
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
    actions = {find(name, names, "env.heads").partition(".")[0] for name in cfg.heads}
    heads = [name for name in HEADS if name.partition(".")[0] in actions]
    if not heads:
        raise Refusal("env.heads is empty, so there is nothing to learn. Try env.heads=[Move].")
    for name in heads:
        require_system(cfg, HEADS[name].system, name)
    return heads


def has_full_observation(cfg: NmmoConfig) -> bool:
    needed = cfg.game != "survival" or bool(cfg.tasks)
    if cfg.observation == "basic" and needed:
        raise Refusal(
            "env.observation=basic shows neither teams nor tasks, so it is only for survival "
            "without env.tasks.\nUse env.observation=auto."
        )
    if cfg.observation != "auto":
        return cfg.observation == "full"
    return needed or any(HEADS[name].points_at == "entities" for name in heads_of(cfg))


def extras_shown(cfg: NmmoConfig) -> list[str]:
    needs = {"scrub": "resource", "hostiles": "npc", "routes": "resource"}
    if cfg.shows == "all":
        return [name for name, system in needs.items() if system in systems_of(cfg)]
    for name in cfg.shows:
        require_system(cfg, needs[name], f"{name} in env.shows")
    return [name for name in needs if name in cfg.shows]


def entities_shown(cfg: NmmoConfig) -> int:
    """The rows of an agent's list of those in sight. The simulator's 100 are mostly empty."""
    return cfg.agents if has_full_observation(cfg) and "npc" not in systems_of(cfg) else 100


def check(cfg: NmmoConfig) -> None:
    for system in mode_of(cfg).needs:
        require_system(cfg, system, f"env.game={cfg.game}")
    heads_of(cfg)
    extras_shown(cfg)
    has_full_observation(cfg)
    if cfg.view_radius > VISION:
        raise Refusal(f"env.view_radius={cfg.view_radius} is beyond the game's {VISION} tiles.")
    if cfg.map_size < SMALLEST_MAP or cfg.map_size % 8:
        raise Refusal(f"env.map_size should be a multiple of 8, from {SMALLEST_MAP} up.")
    if cfg.team_size > cfg.agents:
        raise Refusal(f"env.team_size={cfg.team_size} is more than env.agents={cfg.agents}.")
    _check_seats(cfg)


def _check_seats(cfg: NmmoConfig) -> None:
    teams = len(teams_of(cfg))
    if mode_of(cfg).in_teams and teams < 2:
        raise Refusal(f"env.game={cfg.game} needs two teams or more. Lower env.team_size.")
    if mode_of(cfg).in_teams and teams > cfg.map_size - 4:
        raise Refusal(
            f"{teams} teams do not fit around env.map_size={cfg.map_size}. "
            "Raise it, or env.team_size."
        )
    if not mode_of(cfg).in_teams and cfg.agents > 4 * cfg.map_size:
        raise Refusal(
            f"env.agents={cfg.agents} do not fit around env.map_size={cfg.map_size}, "
            f"which has room for {4 * cfg.map_size}."
        )
