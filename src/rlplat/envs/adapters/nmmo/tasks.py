"""`env.tasks`: the simulator's task predicates, with their arguments given by name."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from nmmo.lib import material
from nmmo.systems import item, skill
from nmmo.task import base_predicates
from nmmo.task.task_spec import REWARD_TO, VALID_TARGET, TaskSpec, make_task_from_spec

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo import rules
from rlplat.envs.adapters.nmmo.ledger import EVENTS
from rlplat.errors import Refusal


def _classes(module: Any, sign: str) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if getattr(x, sign, None) is not None}


_PREDICATES = {
    name: function
    for name, function in inspect.getmembers(base_predicates, inspect.isfunction)
    if name[0].isupper()
}
_SKILLS = _classes(skill, "SKILL_ID")
_CHOICES: dict[str, dict[str, Any]] = {
    "tile_type": {kind.__name__: kind for kind in material.All.materials},
    "item": _classes(item, "ITEM_TYPE_ID"),
    "skill": _SKILLS,
    "combat_style": {name: _SKILLS[name] for name in ("Melee", "Range", "Mage")},
    "event": {name.upper(): name.upper() for name in EVENTS},
    "status": {name: name for name in ("alive", "dead")},
    "agent_type": {name: name for name in ("player", "npc")},
    "target": {name: name for name in VALID_TARGET},
}
_NEEDS = {
    "combat": "ScoreHit DefeatEntity",
    "progression": "AttainSkill GainExperience",
    "item": "InventorySpaceGE OwnItem ConsumeItem",
    "equipment": "EquipItem FullyArmed FireAmmo",
    "profession": "HarvestItem",
    "exchange": "HoardGold EarnGold SpendGold MakeProfit ListItem BuyItem",
}
_ONE_TARGET = {("CanSeeAgent", "target"), ("ProtectLeader", "target_protect")}


def embedding_width(cfg: NmmoConfig) -> int:
    """The games describe their own tasks by a hash of 16 numbers."""
    return max(len(cfg.tasks), 16)


def task_specs(cfg: NmmoConfig) -> list[TaskSpec]:
    """Each is marked by its place in the list, which is what an agent sees of it."""
    if cfg.tasks and cfg.game not in ("survival", "team_battle"):
        raise Refusal(
            f"The task of env.game={cfg.game} is its rule, so it takes no env.tasks.\n"
            "Give them to survival or team_battle, or shape this game with env.reward."
        )
    specs = [_spec(cfg, {"predicate": x} if isinstance(x, str) else dict(x)) for x in cfg.tasks]
    for spec, mark in zip(specs, np.eye(len(specs), embedding_width(cfg)), strict=True):
        spec.embedding = mark
    return specs


def draw_tasks(specs: list[TaskSpec], teams: list[list[int]], rng: Any) -> list[Any]:
    """One for each team."""
    drawn = [specs[number] for number in rng.integers(len(specs), size=len(teams))]
    return list(make_task_from_spec(dict(enumerate(teams, 1)), drawn))


def _spec(cfg: NmmoConfig, given: dict[str, Any]) -> TaskSpec:
    if "predicate" not in given:
        raise Refusal(
            f"{given} in env.tasks names no predicate.\n"
            "Write, for example, 'env.tasks=[{predicate:CountEvent,event:EAT_FOOD,N:20}]'."
        )
    name = rules.find(given.pop("predicate"), _PREDICATES, "env.tasks")
    what = f"{name} in env.tasks"
    reward_to = rules.find(given.pop("reward_to", "agent"), REWARD_TO, f"The reward_to of {what}")
    if name.startswith("Seize"):
        raise Refusal(f"{what} needs a tile to seize. Use env.game=king_of_the_hill.")
    if (name, reward_to) == ("ProgressTowardCenter", "team"):
        raise Refusal(f"The simulator measures {what} wrongly for a team. Use reward_to:agent.")
    _, _, *parameters = inspect.signature(_PREDICATES[name]).parameters.values()
    required = {x.name: x.default is x.empty for x in parameters}
    required |= {"AllDead": {"target": True}, "StayAlive": {"target": False}}.get(name, {})
    if given and not required:
        raise Refusal(f"{what} takes no arguments. Leave out {', '.join(given)}.")
    given = {rules.find(key, required, what): value for key, value in given.items()}
    if missing := [key for key, needed in required.items() if needed and key not in given]:
        raise Refusal(f"{what} needs {' and '.join(missing)}.")
    for system, names in _NEEDS.items():
        rules.require_system(cfg, system if name in names.split() else None, what)
    arguments = {key: _argument(cfg, name, key, value) for key, value in given.items()}
    return TaskSpec(_PREDICATES[name], arguments, reward_to=reward_to)


def _argument(cfg: NmmoConfig, predicate: str, key: str, value: Any) -> Any:
    what = f"The {key} of {predicate} in env.tasks"
    choices = _CHOICES.get("target" if key.startswith("target") else key)
    if choices is None:
        least = 0 if key == "level" else 1
        if type(value) is not int or value < least:
            raise Refusal(f"{what} is {value}, and should be a whole number, from {least} up.")
        return value
    name = rules.find(value, choices, what)
    if key == "event":
        rules.require_system(cfg, EVENTS[name.lower()], what)
    if key.startswith("target"):
        if name != "my_team_leader" and len(rules.teams_of(cfg)) < 2:
            raise Refusal(f"{what} is of another team, and there is none. Lower env.team_size.")
        one = name.endswith("leader")
        if (predicate, key) in _ONE_TARGET and not one:
            raise Refusal(f"{what} should be one agent, such as left_team_leader.")
        if predicate == "CanSeeGroup" and one:
            raise Refusal(f"{what} should be a group, such as left_team.")
    return choices[name]
