"""The simulator's games, at a fixed difficulty and on the map that was asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nmmo.core.game_api import DefaultGame, ProtectTheKing, TeamBattle
from nmmo.minigames import KingoftheHill, RacetoCenter, Sandwich

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo import rules
from rlplat.envs.adapters.nmmo.settings import own_settings
from rlplat.envs.adapters.nmmo.tasks import draw_tasks, embedding_width, task_specs


class _Fixed:
    """Goes before one of the simulator's games among a class's bases."""

    cfg: NmmoConfig
    _specs: list[Any]
    config: Any
    realm: Any
    _np_random: Any
    stock_tasks: list[Any] | None = None
    """This episode's tasks, where they are the game's own."""

    def __init__(self, *arguments: Any) -> None:
        self.required_systems = [name.upper() for name in rules.systems_of(self.cfg)]
        super().__init__(*arguments)
        self.adaptive_difficulty = False
        self._settings, self._difficulty = own_settings(self.cfg)
        self._prepare()

    def _prepare(self) -> None:
        pass

    def _set_config(self) -> None:
        super()._set_config()  # type: ignore[misc]
        for name, value in self._settings.items():  # They win over what a minigame sets.
            setattr(self.config, name, value)
        changed = self.config._attr_to_reset
        changed[:] = set(changed)  # It would grow with every episode.

    def _define_tasks(self) -> list[Any]:
        if self._specs:
            return draw_tasks(self._specs, rules.teams_of(self.cfg), self._np_random)
        tasks: list[Any] = super()._define_tasks()  # type: ignore[misc]
        self.stock_tasks = tasks
        return tasks


class _Race(_Fixed, RacetoCenter):
    def _prepare(self) -> None:
        self.set_map_size(self.cfg.map_size)


class _Hill(_Fixed, KingoftheHill):
    def _prepare(self) -> None:
        self.map_size = self.cfg.map_size
        self.set_seize_duration(self._difficulty.get("SEIZE_DURATION", self.seize_duration))


class _Sandwich(_Fixed, Sandwich):
    survival_crit: int

    @property
    def teams(self) -> Any:
        return self.config.original["TEAMS"]

    def _prepare(self) -> None:
        given = self._difficulty
        self.map_size, self.num_teams = self.cfg.map_size, len(self.teams)
        self.survival_crit = given.get("SURVIVAL_CRIT", min(self.survival_crit, self.cfg.horizon))
        self.set_inner_npc_num(given.get("INNER_NPC_NUM", self.inner_npc_num))
        self.set_outer_npc_num(given.get("OUTER_NPC_NUM"))
        self._area_spawn, self.realm.npcs.area_spawn = self.realm.npcs.area_spawn, self._spawn

    def _spawn(
        self, top: int, bottom: int, left: int, right: int, count: int, make: Callable[..., Any]
    ) -> None:
        """The simulator would search a lake for ever. The error moves on to the next map."""
        if not self.realm.map.habitable_tiles[top : bottom + 1, left : right + 1].any():
            raise RuntimeError("There is no land on which to put the creatures.")
        self._area_spawn(top, bottom, left, right, count, make)


_BASES = {
    "survival": (_Fixed, DefaultGame),
    "race_to_center": (_Race,),
    "king_of_the_hill": (_Hill,),
    "team_battle": (_Fixed, TeamBattle),
    "protect_the_king": (_Fixed, ProtectTheKing),
    "sandwich": (_Sandwich,),
}


def game_settings(cfg: NmmoConfig) -> dict[str, Any]:
    """What `env.game`, `env.tasks` and `env.settings` ask of the simulator's config."""
    settings, _ = own_settings(cfg)
    if cfg.game == "survival" and not cfg.tasks:
        return settings
    game = type(cfg.game, _BASES[cfg.game], {"cfg": cfg, "_specs": task_specs(cfg)})
    return settings | {
        "GAME_PACKS": [(game, 1)],
        "TEAMS": dict(enumerate(rules.teams_of(cfg), 1)),
        "TASK_EMBED_DIM": embedding_width(cfg),
    }
