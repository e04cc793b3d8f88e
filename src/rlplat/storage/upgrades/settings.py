"""Stored settings hold their release's class paths and placeholders, and lack the newer keys."""

from __future__ import annotations

import copy
import dataclasses
import re
from typing import Any, TypeVar

from rlplat.config.opponents import OpponentConfig
from rlplat.config.run import flatten
from rlplat.storage.upgrades.class_paths import (
    format_1_path,
    with_current_paths,
    with_format_3_paths,
)
from rlplat.system.secrets import NUMBER, VARIABLE, map_text

T = TypeVar("T")
ADDED: dict[str, tuple[Any, str]] = {
    "init_from": (None, "seed"),
    "dataset": (None, "seed"),
    "opponent": (dataclasses.asdict(OpponentConfig()), "seed"),
    "callbacks": ({}, "seed"),
    "logger": ({}, "seed"),
    "trainer": ({}, "seed"),
    "if_continuous": ({}, "seed"),
    "agent.adam_beta1": (0.9, "adam_eps"),
    "agent.critics": (2, "target_entropy target_noise expectile"),
    "agent.burn_in": (4, "target_entropy target_noise"),
    "agent.sequence_length": (16, "target_entropy target_noise"),
    "agent.critic_only": ([], "lr"),
    "agent.demo_fraction": (0.5, "update_unit"),
    "agent.hindsight": (None, "update_unit"),
    "agent.hindsight_goals": (4, "update_unit"),
    "agent.initial_log_std": (0.0, "entropy_coef"),
    "agent.network.context": (32, "core"),
    "agent.network.layer_norm": (False, "core"),
    "agent.group_size": (None, "mixer_size"),
    "agent.huber_delta": (None, "normalise_rewards"),
    "agent.normalise_obs": (False, "lr"),
    "agent.normalise_values": (False, "normalise_rewards"),
    "agent.optimizer": (None, "lr"),
    "agent.policies": ("shared", "lr"),
    "agent.priority_beta_steps": (0, "priority_beta"),
    "agent.schedules": ({}, "lr"),
    "agent.target_kl": (None, "normalise_rewards"),
    "agent.updates_at_once": (1, "update_unit"),
    "agent.value_clip": (None, "normalise_rewards"),
    "checkpoint.every_seconds": (600.0, "keep"),
    "env.columns": (None, "directed"),
    "env.fire_after_life": (False, "episodic_life"),
    "env.game": ("survival", "view_radius"),
    "env.keep_info": ([], "adapter"),
    "env.log_info": ({}, "adapter"),
    "env.observation": ("basic", "view_radius"),
    "env.reward": ({}, "view_radius"),
    "env.schedules": ({}, "adapter"),
    "env.settings": ({}, "view_radius"),
    "env.shows": ([], "view_radius"),
    "env.tasks": ([], "view_radius"),
    "env.wrappers": ([], "adapter"),
    "eval.env": ({}, "episodes"),
    "eval.metric": ("return", "episodes"),
    "eval.opponent": (None, "episodes"),
    "eval.video_every": (0, "episodes"),
    "hardware.compile": (False, "device"),
    "hardware.learners": (1, "device"),
    "hardware.replay": ("auto", "device"),
    "hardware.tf32": (False, "device"),
    "tracking.name": (None, "experiment"),
    "tracking.tags": ({}, "experiment"),
}
"""Each setting that a stored run may lack, with its value for that run and keys beside it.

A new setting needs one line here. Only runs that have one of the keys beside it, in the same group,
get the setting, so those say which schemas have it.
"""
_PATHS = ("agent.schema", "agent.module", "agent.loss", "env.schema", "env.adapter", "env.id")
PLACEHOLDER = re.compile(r"\*\*\*(env|number):(\w+)\*\*\*")
"""How format 2 wrote a secret."""


def upgrade(settings: dict[str, Any]) -> dict[str, Any]:
    """A copy of nested settings, as this release would have saved them."""
    settings = with_current_paths(with_interpolations(copy.deepcopy(settings)))
    for key, (value, beside) in ADDED.items():
        group, name = _place_of(key, settings)
        if group.keys() & beside.split():
            group.setdefault(name, copy.deepcopy(value))
    env, name = _place_of("env.legacy_graph", settings)
    if env.get("schema") == "rlplat.config.RoutingConfig":
        env.setdefault(name, True)
    return settings


def upgrade_flat(settings: dict[str, str]) -> dict[str, str]:
    """The same for dotted keys and values as text, which is how MLflow keeps them."""
    flat: dict[str, Any] = with_current_paths(with_interpolations(dict(settings)))
    for key, (value, beside) in ADDED.items():
        group, dot, _ = key.rpartition(".")
        applies = any(group + dot + name in flat for name in beside.split())
        if applies and not any(f"{x}.".startswith(f"{key}.") for x in flat):
            flat[key] = value
    return {key: str(value) for key, value in flatten(flat).items()}


def with_interpolations(settings: T) -> T:
    """Plain data, with today's interpolation for each placeholder."""

    def interpolation(found: re.Match[str]) -> str:
        variable = f"${{oc.env:{found[2]}}}"
        return variable if found[1] == "env" else f"${{oc.decode:{variable}}}"

    current: T = map_text(settings, "", lambda text, _: PLACEHOLDER.sub(interpolation, text))
    return current


def for_digest(settings: dict[str, Any]) -> dict[str, Any]:
    """Undoes `upgrade`, so that a digest of the settings is the same in every release."""
    settings = upgrade(settings)
    for key, (value, beside) in ADDED.items():
        group, name = _place_of(key, settings)
        ppo_had_it = name == "normalise_obs" and "normalise_rewards" in group
        is_added = name in group and group.keys() & beside.split() and not ppo_had_it
        if is_added and group[name] == value:
            del group[name]
    settings["env"].pop("legacy_graph", None)
    settings = with_format_3_paths(settings)
    for key in _PATHS:
        group, name = _place_of(key, settings)
        if isinstance(group.get(name), str):
            group[name] = format_1_path(group[name], group)
    evaluation = settings.pop("eval")  # Its digest never held placeholders.
    return dict(map_text(settings, "", _as_placeholders), eval=evaluation)


def _as_placeholders(text: str, _: str) -> str:
    return VARIABLE.sub(r"***env:\1***", NUMBER.sub(r"***number:\1***", text))


def _place_of(key: str, settings: Any) -> tuple[dict[str, Any], str]:
    """The group that holds a dotted key, or an empty one, and the key's name in it."""
    *groups, name = key.split(".")
    for group in groups:
        settings = settings[group] if isinstance(settings.get(group), dict) else {}
    return settings, name
