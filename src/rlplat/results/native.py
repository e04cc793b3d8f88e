"""Stored arrays `[rows, …]`, back in the shapes and units of the environment's own spaces.

What no Gymnasium space describes stays as its codec has it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rlplat.envs.space_codec import action_reader
from rlplat.spec import Arrays, EnvSpec, leaves_of, prefixed


def observations(spec: EnvSpec, stored: Arrays) -> Arrays:
    """By key, without the agent's id that rlplat adds."""
    parts = {part["key"]: part for parts in spec.native.get("obs", ()) for part in parts}
    return {
        key: _observation(parts[key], values) if key in parts else values
        for key, values in stored.items()
        if key != spec.native.get("id_key")
    }


def _observation(part: dict[str, Any], values: np.ndarray) -> np.ndarray:
    if part.get("channels_last"):
        *stack, height, width, depth = part["shape"]
        return np.moveaxis(values.reshape(len(values), *stack, depth, height, width), -3, -1)
    values = values.reshape(len(values), *part["shape"])
    return values + np.asarray(part["start"], np.int64) if "start" in part else values


def actions(spec: EnvSpec, stored: Arrays) -> Arrays:
    """From arrays by head, to one for each simple space in the action."""
    view, rows = prefixed("action", stored), (len(next(iter(stored.values()))),)
    readers = {_name(leaf): action_reader(leaf, rows) for leaf in leaves_of(spec)}
    return {name: read(view, slice(None)) for name, read in readers.items()} or stored


def masks(spec: EnvSpec, stored: Arrays) -> Arrays:
    """Named as `actions` are. The options of a `MultiDiscrete` lie end to end."""
    if not (leaves := leaves_of(spec)):
        return stored
    return {
        _name(leaf): np.concatenate([stored[name] for name in leaf["heads"]], -1)
        for leaf in leaves
        if leaf["kind"] != "box" and leaf["heads"][0] in stored
    }


def _name(leaf: dict[str, Any]) -> str:
    first: str = leaf["heads"][0]
    return first.rpartition(".")[0] if leaf["kind"] == "choices" else first
