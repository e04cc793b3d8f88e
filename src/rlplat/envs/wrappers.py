"""`env.wrappers`, built afresh around each environment."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from rlplat.envs.game import Adapter
from rlplat.errors import Refusal
from rlplat.system.imports import bind


def wrap(env: Any, wrappers: Sequence[dict[str, Any]]) -> Any:
    """The secrets in `wrappers` must be revealed already."""
    for number, settings in enumerate(wrappers):
        bound = bind(settings, f"env.wrappers.{number}")
        env = _apply(bound.func, env, *bound.args, **bound.keywords)
        if not hasattr(env, "step"):
            raise TypeError(f"the wrapper {settings['_target_']} returns no environment")
    return env


def _apply(wrapper: Any, env: Any, /, *arguments: Any, **options: Any) -> Any:
    """Most of PettingZoo's own wrappers take only its turn-based interface."""
    zoo: Any = sys.modules.get("pettingzoo")
    is_class = zoo and isinstance(wrapper, type)
    if (
        is_class
        and isinstance(env, zoo.AECEnv)
        and issubclass(wrapper, zoo.utils.BaseParallelWrapper)
    ):
        raise Refusal(
            f"env.wrappers: {wrapper.__name__} is for parallel environments, and this one is "
            "turn-based.\nDerive the wrapper from pettingzoo.utils.BaseWrapper."
        )
    if not (is_class and issubclass(wrapper, zoo.AECEnv) and isinstance(env, zoo.ParallelEnv)):
        return wrapper(env, *arguments, **options)
    from pettingzoo.utils.conversions import aec_to_parallel, parallel_to_aec

    return aec_to_parallel(wrapper(parallel_to_aec(env), *arguments, **options))


def wrapped(make: Callable[..., Adapter], wrappers: list[dict[str, Any]], *arguments: Any) -> Any:
    """What `make` gives, with the wrappers around its environment."""
    game = make(*arguments)
    try:
        game.wrap(lambda env: wrap(env, wrappers))
    except BaseException:
        game.close()
        raise
    return game
