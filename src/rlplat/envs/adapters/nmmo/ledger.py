"""What has happened to each player in an episode, for the logs and for `env.reward`."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nmmo.entity.entity import EntityState
from nmmo.lib.event_code import EventCode

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo import rules
from rlplat.envs.adapters.nmmo.codec import FOOD, HEALTH, ID, WATER
from rlplat.envs.game import ByAgent
from rlplat.errors import Refusal

EVENTS = {
    **dict.fromkeys(["go_farthest", "seize_tile"]),
    **dict.fromkeys(["eat_food", "drink_water"], "resource"),
    **dict.fromkeys(["score_hit", "player_kill"], "combat"),
    **dict.fromkeys(["consume_item", "give_item", "destroy_item", "loot_item"], "item"),
    **dict.fromkeys(["equip_item", "fire_ammo"], "equipment"),
    **dict.fromkeys(["give_gold", "list_item", "earn_gold", "buy_item", "loot_gold"], "exchange"),
    "harvest_item": "profession",
    "level_up": "progression",
}
"""The simulator's events, each with the system in which it happens."""
TERMS = EVENTS | dict.fromkeys(["task", "death", "win", "alive", "damage_taken"])
TERMS |= {"damage_dealt": "combat"}
MOST_NAMED_TEAMS = 16
_COMBAT_SKILLS = (1, 2, 3)


def weights_of(cfg: NmmoConfig) -> dict[str, float]:
    weights = {}
    for typed, weight in cfg.reward.items():
        name = rules.find(typed, TERMS, "env.reward")
        if type(weight) not in (int, float) or not math.isfinite(weight):
            raise Refusal(f"env.reward.{typed}={weight} should be a number.")
        if weight and TERMS[name] not in (None, *rules.systems_of(cfg)):
            raise Refusal(
                f"env.reward.{name} needs the {TERMS[name]} system.\n"
                f"Add it to env.systems, or set env.reward.{name}=0."
            )
        if weight and name == "seize_tile" and cfg.game != "king_of_the_hill":
            raise Refusal("env.reward.seize_tile needs env.game=king_of_the_hill.")
        weights[name] = float(weight)
    return weights


def logged(cfg: NmmoConfig) -> list[str]:
    """The keys of `info` that can be other than zero in this game."""
    systems, mode, teams = rules.systems_of(cfg), rules.mode_of(cfg), len(rules.teams_of(cfg))
    fog = cfg.game in ("king_of_the_hill", "sandwich")
    fog |= "DEATH_FOG_ONSET" in map(str.upper, cfg.settings)
    groups = {
        "death_by_hunger death_by_thirst": "resource" in systems,
        "death_by_player kills": "combat" in systems,
        "death_by_npc npc_kills": "npc" in systems,
        "death_by_fog": fog,
        "death_with_king": cfg.game == "protect_the_king",
        "combat_level harvest_level": "progression" in systems,
        "task_progress task_completed winner": True,
    }
    names = [name for group, counts in groups.items() if counts for name in group.split()]
    if mode.in_teams and teams <= MOST_NAMED_TEAMS:
        names += [f"won_by_team_{number + 1}" for number in range(teams)]
    return names


class Ledger:
    """Of one episode. It hears events as they happen, so it needs no event log."""

    def __init__(self, cfg: NmmoConfig, world: Any, weights: dict[str, float]) -> None:
        self._cfg, self._world, self._realm = cfg, world, world.realm
        self._weights, self._logged = weights, logged(cfg)
        self._event_rewards = {
            getattr(EventCode, name.upper()): weight
            for name, weight in self._weights.items()
            if name in EVENTS
        }
        self._totals: dict[str, float] = defaultdict(float)
        self._levels: dict[tuple[str, int], int] = {}
        self._progress: dict[int, float] = {}

    def begin_tick(self) -> None:
        players = self._realm.players
        self._acted, self._before = list(players), EntityState.Query.table(self._realm.datastore)
        self._rewards: dict[int, float] = defaultdict(float)
        self._killers: dict[int, int] = {}
        if "damage_taken" in self._weights:
            self._hurt = {a: (x.history, x.history.damage_received) for a, x in players.items()}

    def record(self, code: int, entity: Any, **details: Any) -> None:
        """Takes the arguments of the event log's own `record`."""
        agent, pay = entity.ent_id, self._event_rewards.get(code, 0.0)
        if code == EventCode.SCORE_HIT:
            pay += self._weights.get("damage_dealt", 0.0) * details["damage"]
        elif code == EventCode.PLAYER_KILL:
            victim = details["target"].ent_id
            self._killers[victim] = agent
            self._totals["kills" if victim > 0 else "npc_kills"] += agent > 0
        elif code == EventCode.LEVEL_UP and agent > 0:
            kind = (
                "combat_level" if details["skill"].SKILL_ID in _COMBAT_SKILLS else "harvest_level"
            )
            gained = details["level"] - self._world.config.PROGRESSION_BASE_LEVEL
            before = self._levels.get((kind, agent), 0)
            self._levels[kind, agent] = max(before, gained)
            self._totals[kind] += max(gained - before, 0)
        if pay:
            self._rewards[agent] += pay

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """For a full tick, in which the event log is written as well."""
        events = self._realm.event_log
        write = events.record

        def both(*arguments: Any, **details: Any) -> None:
            self.record(*arguments, **details)
            write(*arguments, **details)

        events.record = both
        try:
            yield
        finally:
            events.record = write

    def rewards(self, own: ByAgent, winners: list[int]) -> ByAgent:
        """The simulator's `own` are -1 for a death, and else the task's progress."""
        weights, dead = self._weights, self._world.dead_this_tick
        if not weights:
            return own
        rewards = {}
        for agent in self._acted:
            pay = self._rewards[agent] + weights.get("win", 0.0) * (agent in winners)
            if agent in dead:
                pay += weights.get("death", float(own.get(agent, 0.0)))
            else:
                pay += weights.get("task", 1.0) * own.get(agent, 0.0) + weights.get("alive", 0.0)
            if "damage_taken" in weights:
                history, before = self._hurt[agent]
                pay += weights["damage_taken"] * (history.damage_received - before)
            rewards[agent] = pay
        return rewards

    def end_tick(self, winners: list[int], tasks_were_run: bool) -> dict[Any, float]:
        """The episode's figures so far. All but those of the winner are means over the players."""
        world, agents = self._world, self._cfg.agents
        for player in world.dead_this_tick.values():
            causes = self._causes(player)
            for cause in causes:
                self._totals[cause] += 1 / len(causes)
        if tasks_were_run:
            tasks = world.agent_task_map
            self._progress |= {a: tasks[a][0].progress for a in self._acted if a in tasks}
        else:
            self._progress |= dict.fromkeys(self._acted, self._realm.tick / world.config.HORIZON)
        progress, base = list(self._progress.values()), world.config.PROGRESSION_BASE_LEVEL
        sums = self._totals | {
            "task_progress": sum(progress),
            "task_completed": progress.count(1.0),
        }
        info: dict[Any, float] = {name: total / agents for name, total in sums.items()}
        info |= {kind: base + info.get(kind, 0.0) for kind in ("combat_level", "harvest_level")}
        info |= {f"won_by_team_{(agent - 1) // self._cfg.team_size + 1}": 1.0 for agent in winners}
        info["winner"] = float(bool(winners))
        return {name: info.get(name, 0.0) for name in self._logged}

    def _causes(self, player: Any) -> list[str]:
        agent = player.ent_id
        if agent in self._killers:
            return ["death_by_player" if self._killers[agent] > 0 else "death_by_npc"]
        (before,) = self._before[self._before[:, ID] == agent]
        fog = player.history.damage.val
        if fog >= before[HEALTH]:
            return ["death_by_fog"]
        causes = []
        if self._world.config.RESOURCE_SYSTEM_ENABLED:
            needs = (("death_by_hunger", FOOD), ("death_by_thirst", WATER))
            causes = [cause for cause, column in needs if not before[column]]
        king = agent - (agent - 1) % self._cfg.team_size
        follows = self._cfg.game == "protect_the_king" and agent != king
        return ["death_with_king"] if follows and king in self._world.dead_this_tick else causes
