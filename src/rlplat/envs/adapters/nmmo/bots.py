"""The simulator's scripted players, as opponents."""

from __future__ import annotations

import copy
import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
from scripted import baselines

from rlplat.envs.adapters.nmmo.rules import VISION
from rlplat.envs.game import BotMaker
from rlplat.spec import Agent

_NEEDS = {
    None: "Explore Sleeper",
    "resource": "Forage",
    "combat": "Melee Range Mage",
    "profession": "Fisher Herbalist Prospector Carver Alchemist",
}
_SIDE = 2 * VISION + 1
_TILES = [SimpleNamespace(material_id=number) for number in range(16)]


class ScriptedBot:
    def __init__(self, kind: Any, config: Any, agent: Agent, seed: int) -> None:
        self._player = kind(config, agent)
        self._player.set_rng(np.random.default_rng(seed))

    def act(self, obs: Any, mask: Any) -> Any:
        # Their searches read hundreds of tiles a tick, and of each only its material.
        materials, obs = obs.tiles[:, 2].tolist(), copy.copy(obs)
        obs.tile = lambda down, right: _TILES[materials[(VISION + down) * _SIDE + VISION + right]]
        return self._player(obs)


def bots_for(world: Any) -> dict[str, BotMaker]:
    """Those that have something to do under these systems.

    `Fighters` are all of one style, which the episode's seed chooses.
    """
    config = world.config
    makers: dict[str, BotMaker] = {}
    for system, names in _NEEDS.items():
        if system and not getattr(config, f"{system.upper()}_SYSTEM_ENABLED"):
            continue
        for name in names.split():
            kind = getattr(baselines, name)
            if not config.RESOURCE_SYSTEM_ENABLED:  # It would take its empty gauges for hunger.
                kind = type(name, (kind,), {"forage_criterion": False})
            makers[name] = functools.partial(ScriptedBot, kind, config)
    if config.COMBAT_SYSTEM_ENABLED:
        fighters = [makers[name] for name in _NEEDS["combat"].split()]
        makers["Fighters"] = lambda *seat: fighters[world._np_seed % len(fighters)](*seat)
    return makers


def without_teammates(obs: Any, team_size: int) -> Any:
    """The bots know no teams, and attack whoever is nearest.

    A teammate's row becomes the bot's own, which it skips, so every other keeps its place.
    """
    view, entities = copy.copy(obs), copy.copy(obs.entities)
    ids = entities.ids[: len(entities.values)]
    ours = (ids - 1) // team_size == (obs.agent_id - 1) // team_size
    entities.values = np.where(ours[:, None], entities.values[ids == obs.agent_id], entities.values)
    view.entities = entities
    return view
