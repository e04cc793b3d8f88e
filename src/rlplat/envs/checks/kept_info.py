"""The shapes of the values that `env.keep_info` names, as a first step shows them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.checks.first_steps import first_steps
from rlplat.envs.game import Game
from rlplat.envs.outcomes import kept_value
from rlplat.errors import Refusal, suggest
from rlplat.spec import EnvSpec

Shapes = dict[str, tuple[int, ...]]


def kept_by_game(keys: Sequence[str], game: Game, spec: EnvSpec) -> Shapes:
    if not keys:
        return {}
    _, step = itertools.islice(first_steps(game, spec), 2)
    agent, infos, shapes = step.acted[0], step.outcome.info, {}
    for key in keys:
        try:
            shapes[key] = kept_value(infos, agent, key).shape
        except ValueError as error:
            raise _refusal(key, str(error), infos.get(agent) or {}) from None
    return shapes


def kept_in_batch(keys: Sequence[str], info: Mapping[str, Any], spec: EnvSpec) -> Shapes:
    shapes = {}
    for key in keys:
        if key not in info:
            raise _refusal(key, f"its info has no {key!r}", info)
        shape = tuple(np.shape(info[key]))[1:]
        by_agent = spec.multi_agent and shape[:1] == (len(spec.agents),)
        shapes[key] = shape[1:] if by_agent else shape
    return shapes


def _refusal(key: str, cause: str, info: Mapping[str, Any]) -> Refusal:
    hint = f" {suggest(key, list(map(str, info)))}" if info and key not in info else ""
    return Refusal(
        f"env.keep_info names {key}, but after the environment's first step {cause}.{hint}\n"
        "Have the environment, or a wrapper, give that key numbers at every step."
    )
