"""Settings that an earlier release stored: they hold its class paths, and lack the newer keys."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from rlplat._moved import MODULES, NAMES, current_path
from rlplat.config.opponents import OpponentConfig
from rlplat.config.placeholders import with_interpolations, with_placeholders
from rlplat.config.run import flatten

PATHS = {
    "agent": ("schema", "module", "loss"),
    "env": ("schema", "adapter", "id"),
}
ADDED: dict[str, dict[str, tuple[Any, str]]] = {
    "": {
        "init_from": (None, "seed"),
        "opponent": (dataclasses.asdict(OpponentConfig()), "seed"),
        "callbacks": ({}, "seed"),
        "logger": ({}, "seed"),
        "trainer": ({}, "seed"),
        "if_continuous": ({}, "seed"),
    },
    "agent": {
        "group_size": (None, "mixer_size"),
        "huber_delta": (None, "normalise_rewards"),
        "normalise_obs": (False, "lr"),
        "normalise_values": (False, "normalise_rewards"),
        "optimizer": (None, "lr"),
        "policies": ("shared", "lr"),
        "priority_beta_steps": (0, "priority_beta"),
        "schedules": ({}, "lr"),
        "value_clip": (None, "normalise_rewards"),
    },
    "checkpoint": {"every_seconds": (600.0, "keep")},
    "env": {
        "columns": (None, "directed"),
        "fire_after_life": (False, "episodic_life"),
        "game": ("survival", "view_radius"),
        "log_info": ({}, "adapter"),
        "observation": ("basic", "view_radius"),
        "reward": ({}, "view_radius"),
        "schedules": ({}, "adapter"),
        "settings": ({}, "view_radius"),
        "tasks": ([], "view_radius"),
        "wrappers": ([], "adapter"),
    },
    "eval": {
        "env": ({}, "episodes"),
        "metric": ("return", "episodes"),
        "opponent": (None, "episodes"),
    },
    "hardware": {
        "compile": (False, "device"),
        "learners": (1, "device"),
        "replay": ("auto", "device"),
        "tf32": (False, "device"),
    },
    "tracking": {"name": (None, "experiment"), "tags": ({}, "experiment")},
}
"""By group: each key that a stored run may lack, its value then, and a key beside it."""


def upgrade(settings: dict[str, Any]) -> dict[str, Any]:
    """A copy of nested settings, as this release would have saved them."""
    settings = with_interpolations(copy.deepcopy(settings))
    for group in {*ADDED, *PATHS}:
        values = settings.get(group) if group else settings
        if isinstance(values, dict):
            _upgrade(group, values, "")
    return settings


def upgrade_flat(settings: dict[str, str]) -> dict[str, str]:
    """The same for dotted keys and values as text, which is how MLflow keeps them."""
    flat: dict[str, Any] = with_interpolations(dict(settings))
    for group in {*ADDED, *PATHS}:
        _upgrade(group, flat, f"{group}." if group else "")
    return {key: str(value) for key, value in flatten(flat).items()}


def _upgrade(group: str, values: dict[str, Any], prefix: str) -> None:
    for key in (prefix + name for name in PATHS.get(group, ())):
        if isinstance(values.get(key), str):
            values[key] = current_path(values[key])
    for name, (value, beside) in ADDED.get(group, {}).items():
        key = prefix + name
        if prefix + beside in values and not any(f"{k}.".startswith(f"{key}.") for k in values):
            values[key] = copy.copy(value)


def as_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Undoes `upgrade`, so that a digest of the settings is the same in every release."""
    settings = with_placeholders(upgrade(settings))
    for group, added in ADDED.items():
        values = settings[group] if group else settings
        for name, (value, _) in added.items():
            ppo_had_it = name == "normalise_obs" and "normalise_rewards" in values
            if name in values and values[name] == value and not ppo_had_it:
                del values[name]
    for group, names in PATHS.items():
        values = settings[group]
        values |= {name: _first_path(values[name], values) for name in names if name in values}
    return settings


_FIRST_MODULES = {  # Each with a setting that only its agents have.
    "team_q.TeamQModule": "mixer",
    "dqn.DqnModule": "buffer_size",
    "async_q.AsyncQModule": "epsilon_end_max",
    "a3c.A3cModule": "lr",
    "impala.ImpalaModule": "lr",
    "ppo.PpoModule": "lr",
}


def _first_path(path: str, values: dict[str, Any]) -> str:
    home, _, name = path.rpartition(".")
    candidates = [f"modules.{old}" for old, sign in _FIRST_MODULES.items() if sign in values]
    candidates += [f"config.{name}"] if name in NAMES and name.endswith("Config") else []
    candidates += [old + tail for old in MODULES for tail in ("", f".{name}")]
    matches = (f"rlplat.{old}" for old in candidates if current_path(f"rlplat.{old}") == path)
    return next(matches, path) if home.startswith("rlplat.") else path
