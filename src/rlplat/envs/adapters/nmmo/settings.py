"""`env.settings`: the simulator's own settings, checked against it and against ours."""

from __future__ import annotations

import math
from typing import Any

from nmmo.core.config import OBS_ATTRS, Default

from rlplat.config import NmmoConfig
from rlplat.envs.adapters.nmmo import rules
from rlplat.errors import Refusal

DIFFICULTY = {
    "SEIZE_DURATION": "king_of_the_hill",
    "INNER_NPC_NUM": "sandwich",
    "OUTER_NPC_NUM": "sandwich",
    "SURVIVAL_CRIT": "sandwich",
}
"""What a minigame keeps outside the config, and which game that is."""
_OURS = {
    "PLAYER_N": "env.agents",
    "TEAMS": "env.team_size",
    "HORIZON": "env.horizon",
    "MAP_N": "env.maps",
    "MAP_CENTER": "env.map_size",
    "MAP_SIZE": "env.map_size",
    "GAME_PACKS": "env.game",
    "PLAYERS": "opponent=bot",
    "PLAYER_VISION_RADIUS": "env.view_radius",
    **dict.fromkeys(["CURRICULUM_FILE_PATH", "ALLOW_MULTI_TASKS_PER_AGENT"], "env.tasks"),
    **{f"{system.upper()}_SYSTEM_ENABLED": "env.systems" for system in rules.SYSTEMS},
}
_FIXED = ("MAP_", "PATH_", "TERRAIN_FLIP_SEED", "USE_CYTHON", *OBS_ATTRS)
_REACHES = [f"COMBAT_{style}_REACH" for style in ("MELEE", "RANGE", "MAGE")]
_NAMES = [name for name in dir(Default) if name.isupper()]


def own_settings(cfg: NmmoConfig) -> tuple[dict[str, Any], dict[str, int]]:
    """Those of the config, and those of the minigame, by their upper-case names."""
    settings: dict[str, Any] = {}
    difficulty: dict[str, int] = {}
    for typed, value in cfg.settings.items():
        name = rules.find(typed, [*_NAMES, *DIFFICULTY], "env.settings")
        if name in DIFFICULTY:
            _check_difficulty(cfg, name, value)
            difficulty[name] = value
        else:
            _check_name(cfg, name)
            _check_value(name, value)
            settings[name] = value
    if len({settings.get(name, getattr(Default, name)) for name in _REACHES}) > 1:
        raise Refusal(
            f"The simulator has one mask for all attacks, so env.settings needs the same "
            f"{', '.join(_REACHES)}."
        )
    return settings, difficulty


def _check_difficulty(cfg: NmmoConfig, name: str, value: Any) -> None:
    if cfg.game != DIFFICULTY[name]:
        raise Refusal(f"env.settings.{name} is for env.game={DIFFICULTY[name]}. Leave it out.")
    if type(value) is not int or value < 1:
        raise Refusal(f"env.settings.{name}={value} should be a whole number, from 1 up.")


def _check_name(cfg: NmmoConfig, name: str) -> None:
    if name in _OURS:
        raise Refusal(f"env.settings.{name} is set by rlplat. Use {_OURS[name]}.")
    usual = getattr(Default, name)
    if name.startswith(_FIXED) or callable(usual) or isinstance(usual, property):
        raise Refusal(
            f"env.settings.{name} cannot be set: it is code, follows from other settings, or is "
            "one that rlplat's maps and observations rely on. Leave it out."
        )
    system = "profession" if name.startswith("PROGRESSION_SPAWN") else name.split("_")[0].lower()
    if system in rules.SYSTEMS:
        rules.require_system(cfg, system, f"env.settings.{name}")
    if name == "NPC_N" and cfg.game == "sandwich":
        raise Refusal("env.game=sandwich ignores NPC_N. Use INNER_NPC_NUM and OUTER_NPC_NUM.")


def _check_value(name: str, value: Any) -> None:
    def is_number(x: Any) -> bool:
        return type(x) in (int, float) and math.isfinite(x)

    usual = getattr(Default, name)
    if isinstance(usual, bool):
        fits, kind = isinstance(value, bool), "true or false"
    elif isinstance(usual, list):
        fits, kind = isinstance(value, list) and all(map(is_number, value)), "a list of numbers"
    else:
        fits, kind = is_number(value) or value is usual, "a number"
    if not fits:
        raise Refusal(f"env.settings.{name}={value} should be {kind}. Its default is {usual}.")
