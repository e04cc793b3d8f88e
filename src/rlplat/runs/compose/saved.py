"""Overrides on the settings that a run saved, which Hydra no longer composes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlplat.config.run import flatten
from rlplat.config.validation import unknown_key
from rlplat.errors import Refusal
from rlplat.runs.compose.app import App
from rlplat.runs.compose.overrides import (
    OPEN_GROUPS,
    is_open,
    may_hold_secrets,
    parse_override,
    readable,
)
from rlplat.runs.compose.trees import Tree, merged, nested, without
from rlplat.secrets import conceal, supply


def apply_overrides(
    settings: Tree, overrides: Sequence[str], working_folder: Path | None = None
) -> Tree:
    """A copy of saved settings, with some of their values changed.

    Under `callbacks`, `logger` and `trainer`, keys may also be added and removed, and a choice
    such as `logger=csv` may be a file in the `conf` of `working_folder`.
    """
    changed, known = copy.deepcopy(settings), flatten(settings)
    parsed = [parse_override(readable(line)) for line in overrides]
    for override in sorted(parsed, key=_is_choice, reverse=True):  # Choices first, as in Hydra.
        key = override.key_or_group
        if isinstance(settings.get(key), dict) and not is_open(key):
            raise Refusal(f"A saved run cannot choose another {key}. Set a key, as {key}.NAME=….")
        if key not in known and not is_open(key):
            raise unknown_key(key, known)
        if override.is_sweep_override():
            raise Refusal(f"{key} takes one value here.")
        value = override.value()
        if override.is_delete() and is_open(key):
            changed = _removed(changed, key)
            continue
        if _is_choice(override):
            value = _chosen(override, working_folder)
            changed[key] = changed.get(key, {}) if override.is_add() else {}
        if key in known and _restates(known[key], _resolved(key, value, changed)):
            value = known[key]
        elif may_hold_secrets(key):
            value = conceal(_resolved(key, conceal(value, key), changed), key)
        else:
            value = _resolved(key, value, changed)
        changed = merged(changed, nested(key, value))
        if changed.get("if_continuous"):
            changed["if_continuous"] = without(changed["if_continuous"], nested(key, value))
    return changed


def _restates(saved: Any, given: Any) -> bool:
    """Whether `given` is the saved value again, which is how a secret is handed to a resume."""
    if isinstance(saved, list) and isinstance(given, list) and len(saved) == len(given):
        return all(_restates(*pair) for pair in zip(saved, given, strict=True))
    if isinstance(saved, dict) and isinstance(given, dict) and saved.keys() == given.keys():
        return all(_restates(x, given[key]) for key, x in saved.items())
    return bool(saved == given and type(saved) is type(given)) or supply(saved, given)


def _is_choice(override: Override) -> bool:
    return override.key_or_group in OPEN_GROUPS and isinstance(override.value(), str | list)


def _chosen(override: Override, working_folder: Path | None) -> Any:
    app = App([str(override.input_line)], working_folder)
    return OmegaConf.to_container(app.compose(app.overrides)[override.key_or_group])


def _resolved(key: str, value: Any, settings: Tree) -> Any:
    if "${" not in str(value):
        return value
    try:
        whole = OmegaConf.create({**merged(settings, nested(key, value)), "_value": [value]})
        return OmegaConf.to_container(whole["_value"], resolve=True)[0]  # type: ignore[index]
    except OmegaConfBaseException as error:
        raise Refusal(f"{key} cannot be resolved: {str(error).splitlines()[0]}") from None


def _removed(settings: Tree, key: str) -> Tree:
    if key in OPEN_GROUPS:
        return settings | {key: {}}
    *groups, name = key.split(".")
    holder: Any = settings
    for group in groups:
        holder = holder.get(group) if isinstance(holder, dict) else None
    if not isinstance(holder, dict) or name not in holder:
        raise Refusal(f"The run has no {key} to remove. Its settings are in its config.yaml.")
    del holder[name]
    return settings
