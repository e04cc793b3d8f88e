"""Finds wrappers that normalise by running statistics, which a run can neither save nor share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlplat.envs.game import Adapter
from rlplat.envs.layers import each_has, environments_in, layers_of

FOR_OBSERVATIONS = "agent.normalise_obs=true"
FOR_REWARDS = "agent.normalise_rewards=true or agent.reward_scale"
KNOWN = {"obs_rms": FOR_OBSERVATIONS, "return_rms": FOR_REWARDS, "ret_rms": FOR_REWARDS}
"""What Gymnasium's wrappers, and their many copies, call their statistics."""
STATISTIC = re.compile(r"(^|_)(means?|mu|avg|average|var|variance|std|sigma|m2)(_|$)")


def running_statistics(game: Adapter, drifting: list[str]) -> str | None:
    """Which wrapper keeps some, and the setting to use in its place.

    `drifting` names those whose statistics moved while the same episode came to look different.
    """
    either = f"{FOR_OBSERVATIONS} or agent.normalise_rewards=true"
    for holder, fix in (*_known(game), *((name, either) for name in drifting)):
        return (
            f"{holder} keeps running statistics. They are not saved, so evaluation and the saved "
            f"policy would start them afresh.\nTake it out, and use {fix} in its place."
        )
    return None


def _known(game: Adapter) -> Iterator[tuple[str, str]]:
    for name, fix in KNOWN.items():
        for env in environments_in(game):
            if name in getattr(env, "__dict__", {}) and getattr(env, "update_running_mean", True):
                yield type(env).__name__, fix
        vector = layers_of(game)[-1]
        if hasattr(vector, "processes") and each_has(game, name):  # They are out of our sight.
            frozen = each_has(game, "update_running_mean")
            if not frozen or any(vector.call("update_running_mean")):
                yield "A wrapper inside the vector environment", fix


def wrapper_statistics(game: Adapter) -> list[tuple[str, list[bytes]]]:
    """The name of each wrapper that seems to keep some, with their present values."""
    wrappers = [env for env in environments_in(game)[1:] if len(environments_in(env)) > 1]
    return [(type(x).__name__, values) for x in wrappers if (values := _statistics_of(x))]


def _statistics_of(wrapper: object) -> list[bytes]:
    """Its own, and those of any helper object that it holds."""
    own = getattr(wrapper, "__dict__", {})
    helpers: list[Any] = [x for x in own.values() if not hasattr(type(x), "step")]
    return [
        np.asarray(value).tobytes()
        for attributes in (own, *(getattr(x, "__dict__", {}) for x in helpers))
        for name, value in attributes.items()
        if STATISTIC.search(name) and isinstance(value, float | np.floating | np.ndarray)
    ]
