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


def environments_in(outermost: object) -> list[Any]:
    """It, and every environment that it holds under any name, or in a vector's list `envs`."""
    found = [outermost]
    for holder in found:  # The list grows as it is read.
        own = getattr(holder, "__dict__", {})
        listed = own["envs"] if isinstance(own.get("envs"), list) else []
        for inner in (*own.values(), *listed):
            steps = hasattr(type(inner), "step") and hasattr(type(inner), "reset")
            if steps and not any(inner is known for known in found):
                found.append(inner)
    return found


def is_stock(outermost: object) -> bool:
    return all(type(x).__module__.partition(".")[0] in STOCK for x in layers_of(outermost))


def is_atari(outermost: object) -> bool:
    homes = ("ale_py", "envpool.atari")
    kinds = (kind for env in environments_in(outermost) for kind in type(env).__mro__)
    return any(kind.__module__.startswith(homes) for kind in kinds)


def mask_method(env: object) -> Callable[..., Any] | None:
    """The outermost `action_masks`, which is the one that knows the actions as we give them."""
    found = (getattr(layer, "action_masks", None) for layer in layers_of(env))
    return next(filter(callable, found), None)


def state_holders(env: object) -> list[Any]:
    """The layers that have a `state()`, outermost first.

    PettingZoo's wrappers all have one, which fails around a game whose `state` is plain data.
    """
    layers = layers_of(env)
    while layers and not _defines_state(layers[-1]):
        layers.pop()
    return [layer for layer in layers if callable(getattr(layer, "state", None))]


def _defines_state(layer: object) -> bool:
    method = getattr(layer, "state", None)
    return callable(method) and not getattr(method, "__module__", "").startswith("pettingzoo.utils")


def each_has(env: object, name: str) -> bool:
    """Whether the single environments in Gymnasium's sync or async vector have this attribute."""
    vector = layers_of(env)[-1]
    return hasattr(vector, "env_fns") and all(vector.call("has_wrapper_attr", name))
