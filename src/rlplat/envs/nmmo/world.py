"""The simulator itself, with its maps kept in rlplat's cache."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

import nmmo
import numpy as np
from nmmo.core.game_api import DefaultGame
from nmmo.core.terrain import MapGenerator, Terrain
from nmmo.entity.entity import EntityState
from nmmo.task.task_api import nmmo_default_task

from rlplat.config import NmmoConfig
from rlplat.envs.game import ByAgent
from rlplat.envs.nmmo.codec import ID, Overview
from rlplat.envs.nmmo.install import VERSION, cache_folder
from rlplat.envs.nmmo.rules import BORDER, SYSTEMS, systems_of
from rlplat.errors import Refusal

vars(np).setdefault("in1d", np.isin)  # The game's event log uses it, and NumPy 2.4 removed it.


class _OnDemand(MapGenerator):
    def generate_all_maps(self, seed: int | None = None) -> None:
        """The game would write every map under the working folder, in each constructor."""


def game_config(cfg: NmmoConfig, unseen: bool, **more: Any) -> Any:
    """The default game, with what grows with the map scaled as its own presets scale it."""
    systems, area = systems_of(cfg), (cfg.map_size / 128) ** 2
    settings = {f"{name.upper()}_SYSTEM_ENABLED": name in systems for name in SYSTEMS} | {
        "PLAYER_N": cfg.agents,
        "HORIZON": cfg.horizon,
        "MAP_N": cfg.maps,
        "MAP_CENTER": cfg.map_size,
        "MAP_SIZE": cfg.map_size + 2 * BORDER,
        "NPC_N": cfg.map_size,
        "PROGRESSION_SPAWN_CLUSTERS": round(area * nmmo.config.Default.PROGRESSION_SPAWN_CLUSTERS),
        "PROGRESSION_SPAWN_UNIFORMS": round(area * nmmo.config.Default.PROGRESSION_SPAWN_UNIFORMS),
        "MAP_GENERATOR": _OnDemand,
        # Terrain follows from a map's number alone, so only this gives any that is new.
        "TERRAIN_FLIP_SEED": unseen,
        "TASK_EMBED_DIM": 1,
    }
    return type("Game", (nmmo.config.Default,), settings | more)()


class World(nmmo.Env):
    """An episode depends only on its seed and its actions."""

    def reset(self, seed: int) -> Any:
        self.realm.map.pathfinding_cache.clear()  # It would hold the last map's paths.
        maps = self.config.MAP_N
        for attempt in range(maps):
            with contextlib.suppress(RuntimeError):  # A small, dry map has no shore for its fish.
                return super().reset(seed=seed, map_id=1 + (seed + attempt) % maps)
        raise Refusal("No map has water enough for the game. Raise env.map_size or env.maps.")

    def _load_map_file(self, map_id: int) -> dict[str, np.ndarray]:
        """A map is its heights. Each reset turns them into tiles, and adds resources."""
        blank = np.zeros((self.config.MAP_SIZE,) * 2, int)
        heights = self._heights(map_id) if self.config.TERRAIN_SYSTEM_ENABLED else blank
        return {"map": blank, "fractal": heights.astype(float)}

    def _heights(self, map_id: int) -> np.ndarray:
        """Made once. Jobs that race make the same map, and rename it into place."""
        config = self.config
        kind = f"{'unseen' if config.TERRAIN_FLIP_SEED else 'train'}-{config.MAP_CENTER}"
        file = cache_folder() / f"nmmo-{VERSION}-maps" / f"{kind}-{map_id}-of-{config.MAP_N}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(file))
        heights = np.asarray(Terrain.generate_terrain(config, map_id - 1, None)[0], np.float16)
        with contextlib.suppress(OSError):  # With a read-only cache, it is made again next time.
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(partial := file.with_suffix(f".{os.getpid()}.npy"), heights)
            partial.replace(file)
        return heights

    def plays_for_survival(self) -> bool:
        """Whether this episode is the default game with its default tasks, and has no bots."""
        return (
            type(self.game) is DefaultGame
            and self.game.assign_dead_reward
            and not self.scripted_agents
            and _outline(self.tasks) == self._survival
        )

    @functools.cached_property
    def _survival(self) -> list[Any]:
        return _outline(nmmo_default_task(self.config.POSSIBLE_AGENTS))

    def quick_step(self, actions: ByAgent) -> tuple[Overview, ByAgent]:
        """`step`, where agents only move and `plays_for_survival`: the same in half the time.

        It leaves out each agent's own observation and masks, and the records that tasks read.
        """
        realm = self.realm
        acted, events = list(realm.players), realm.event_log
        events.record = events.update = lambda *_, **__: None
        try:
            dead, dead_npcs = realm.step(self._validate_actions(actions))
        finally:
            del events.record, events.update
        self.game.update({agent: agent in dead for agent in acted}, dead, dead_npcs)
        self._alive_agents = list(realm.players) if realm.tick < self.config.HORIZON else []
        rewards = {agent: -1.0 if agent in dead else 1 / self.config.HORIZON for agent in acted}
        return self.overview(), rewards

    def overview(self) -> Overview:
        table = EntityState.Query.table(self.realm.datastore)
        players = table[table[:, ID] > 0]
        overview = Overview(zip(players[:, ID].tolist(), players, strict=True))
        overview.materials = self.tile_map[:, :, 2]
        return overview


def is_unaltered(world: Any) -> bool:
    """Whether it is a `World` itself, with none of its methods replaced."""
    return type(world) is World and not any(callable(getattr(World, x, None)) for x in vars(world))


def _outline(tasks: list[Any]) -> list[Any]:
    """A task's name holds its predicate, the predicate's arguments and its assignees."""
    return [(type(task), task.name, task.reward_multiplier) for task in tasks]
