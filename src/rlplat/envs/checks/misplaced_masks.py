"""Finds a mask that an environment gives where it would not be applied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from rlplat.envs.game import Adapter, Game
from rlplat.envs.layers import is_stock, layers_of
from rlplat.spec import MASK, EnvSpec

NAMES = (MASK, f"{MASK}s")


def misplaced_mask(game: Adapter, spec: EnvSpec) -> str | None:
    """Why the environment's mask can be neither applied nor observed, and what to do."""
    is_discrete = not all(head.continuous for head in spec.heads.values())
    if spec.native.get("masked"):
        if is_discrete or any(MASK in key.split(".") for key in spec.obs):
            return None
        return (
            f"The environment gives an {MASK}, and no mask can be applied to a Box action.\n"
            "Put it in a Dict observation, where the policy sees it, or leave it out."
        )
    if not is_discrete or any(head.masked for head in spec.heads.values()):
        return None
    if any(map(_flattens_a_mask, layers_of(game))):
        return (
            f"FlattenObservation joins the environment's {MASK} to its observation, so illegal "
            "actions would be played.\nTake it out: Dict observations need no flattening."
        )
    for place in _near_misses(game, spec):
        return (
            f"The environment has {place}, where no mask is read, so illegal actions would be "
            f"played.\nGive it as obs[{MASK!r}], info[{MASK!r}] or a method {MASK}s(). If it is "
            "no mask, rename it."
        )
    return None


def _flattens_a_mask(layer: Any) -> bool:
    if type(layer).__name__ != "FlattenObservation":
        return False
    inner = getattr(layer.env, "single_observation_space", layer.env.observation_space)
    return isinstance(inner, spaces.Dict) and MASK in inner.spaces


def _near_misses(game: Adapter, spec: EnvSpec) -> Iterator[str]:
    yield from (f"the observation {key}" for key in spec.obs if key.split(".")[-1] in NAMES)
    if is_stock(game) or not isinstance(game, Game) or not (layers := layers_of(game)[1:]):
        return
    for info in game.reset(0).info.values():
        if isinstance(info, Mapping) and NAMES[1] in info:
            yield f"info[{NAMES[1]!r}]"
    for layer in layers:
        for name in NAMES:
            value = getattr(layer, "__dict__", {}).get(name, getattr(type(layer), name, None))
            if value is not None and not (name == NAMES[1] and callable(value)):
                yield f"{type(layer).__name__}.{name}"
