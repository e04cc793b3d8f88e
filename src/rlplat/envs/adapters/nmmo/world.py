"""The simulator itself, with its maps kept in rlplat's cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from typing import Any

import nmmo
import numpy as np
from nmmo.core.game_api import DefaultGame
from nmmo.core.terrain import MapGenerator, Terrain
from nmmo.entity.entity import EntityState
from nmmo.task.task_api import nmmo_default_task

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo.codec import ID, Overview
from rlplat.envs.adapters.nmmo.install import VERSION
from rlplat.envs.adapters.nmmo.minigames import game_settings
from rlplat.envs.adapters.nmmo.rules import BORDER, SYSTEMS, entities_shown, systems_of
from rlplat.envs.game import ByAgent
from rlplat.errors import Refusal
from rlplat.spec import Agent
from rlplat.system.folders import cache_folder

vars(np).setdefault("in1d", np.isin)  # The game's event log uses it, and NumPy 2.4 removed it.

_NOISE = ["FREQUENCY", "FREQUENCY_OFFSET", "LOG_INTERPOLATE_MIN", "LOG_INTERPOLATE_MAX"]
_NOISE += ["TILES_PER_OCTAVE"]
"""The terrain's settings that shape its heights."""


def _ignore(*_: Any, **__: Any) -> None:
    pass


class _OnDemand(MapGenerator):
    def generate_all_maps(self, seed: int | None = None) -> None:
        """The game would write every map under the working folder, in each constructor."""


def game_config(cfg: NmmoConfig, unseen: bool, **more: Any) -> Any:
    """The chosen game, with what grows with the map scaled as its own presets scale it."""
    systems, area = systems_of(cfg), (cfg.map_size / 128) ** 2
    settings = {f"{name.upper()}_SYSTEM_ENABLED": name in systems for name in SYSTEMS} | {
        "PLAYER_N": cfg.agents,
        "PLAYER_N_OBS": entities_shown(cfg),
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
    return type("Game", (nmmo.config.Default,), settings | game_settings(cfg) | more)()


class World(nmmo.Env):
    """An episode depends only on its seed and its actions."""

    _observed = True
    """Whether `obs` is of this tick."""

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
        noise, usual = (
            [getattr(each, f"TERRAIN_{name}") for name in _NOISE]
            for each in (config, nmmo.config.Default)
        )
        if noise != usual:
            kind += f"-{hashlib.sha256(repr(noise).encode()).hexdigest()[:12]}"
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

    def needs_no_records(self) -> bool:
        """Whether this episode's tasks are known to read neither observations nor events."""
        if self.scripted_agents:
            return False
        return self.tasks is getattr(self.game, "stock_tasks", None) or self.plays_for_survival()

    def quick_step(
        self, actions: ByAgent, record: Callable[..., None] = _ignore
    ) -> tuple[Overview, ByAgent]:
        """`step`, where it `needs_no_records`: the same in half the time.

        It leaves out each agent's own observation and masks, and the event log, in whose place
        `record` is called. Actions that point at an item need `observation` first.
        """
        realm = self.realm
        acted, events = list(realm.players), realm.event_log
        if not self._observed:
            self._find_targets(actions)
        events.record, events.update = record, _ignore
        try:
            dead, dead_npcs = realm.step(self._validate_actions(actions))
            self.game.update({agent: agent in dead for agent in acted}, dead, dead_npcs)
        finally:
            del events.record, events.update
        self._dead_this_tick, self._current_agents, self._observed = dead, acted, False
        self._alive_agents = list(realm.players) if realm.tick < self.config.HORIZON else []
        if type(self.game) is DefaultGame:
            rewards = {agent: -1.0 if agent in dead else 1 / self.config.HORIZON for agent in acted}
        else:
            rewards, _ = self._compute_rewards()
        return self.overview(), rewards

    def _find_targets(self, actions: ByAgent) -> None:
        """An attack names its target by a place in the attacker's list of those in sight."""
        realm, config = self.realm, self.config
        for agent, action in actions.items():
            if "Attack" in action and agent in realm.players:
                place, radius = realm.players[agent].pos, config.PLAYER_VISION_RADIUS
                seen = EntityState.Query.window(realm.datastore, *place, radius)
                self.obs[agent].entities.update(seen[: config.PLAYER_N_OBS])

    def _compute_observations(self) -> None:
        super()._compute_observations()
        self._observed = True

    def observation(self, agent: Agent) -> Any:
        """The simulator's own `Observation`, which a quick step leaves until it is asked for."""
        if not self._observed:
            self._compute_observations()
        return self.obs[agent]

    def overview(self) -> Overview:
        table = EntityState.Query.table(self.realm.datastore)
        players = table[table[:, ID] > 0]
        overview = Overview(zip(players[:, ID].tolist(), players, strict=True))
        overview.materials, overview.entities = self.tile_map[:, :, 2], table
        overview.tick, overview.tasks = self.realm.tick, self._embeddings
        overview.reach = self.config.COMBAT_RANGE_REACH
        overview.immunity = self.config.COMBAT_SPAWN_IMMUNITY
        return overview

    def _map_task_to_agent(self) -> None:
        super()._map_task_to_agent()
        self._embeddings = np.zeros((self.config.PLAYER_N, self.config.TASK_EMBED_DIM), np.float16)
        for agent, tasks in self.agent_task_map.items():
            self._embeddings[agent - 1] = tasks[0].embedding


def is_unaltered(world: Any) -> bool:
    """Whether it is a `World` itself, with none of its methods replaced."""
    return type(world) is World and not any(callable(getattr(World, x, None)) for x in vars(world))


def _outline(tasks: list[Any]) -> list[Any]:
    """A task's name holds its predicate, the predicate's arguments and its assignees."""
    return [(type(task), task.name, task.reward_multiplier) for task in tasks]
