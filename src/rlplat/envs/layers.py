"""Looks through the wrappers around a simulator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

STOCK = {"rlplat", "gymnasium", "pettingzoo", "mpe2", "lbforaging", "minatar", "ale_py"}
STOCK |= {"minigrid", "supersuit"}
"""The packages whose environments are known to share nothing within a process."""


def layers_of(outermost: object) -> list[Any]:
    """It, and all that it wraps. Gymnasium's and PettingZoo's wrappers name that alike."""
    layers = [outermost]
    while True:
        own = getattr(layers[-1], "__dict__", {})
        inner = own.get("env", own.get("aec_env"))
        if not hasattr(inner, "step") or any(inner is layer for layer in layers):
            return layers
        layers.append(inner)


def is_stock(outermost: object) -> bool:
    return all(type(x).__module__.partition(".")[0] in STOCK for x in layers_of(outermost))


def mask_method(env: object) -> Callable[..., Any] | None:
    """The outermost `action_masks`, which is the one that knows the actions as we give them."""
    found = (getattr(layer, "action_masks", None) for layer in layers_of(env))
    return next(filter(callable, found), None)
