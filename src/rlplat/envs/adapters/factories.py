"""Environments that a function makes: `rlplat.train(…, env=factory)`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from rlplat.errors import Refusal

Factory = Callable[..., Any]
_lent: dict[str, Factory] = {}


def id_of(factory: Factory) -> str:
    """What stands for it as `env.id`. A run saves this name, and never the function."""
    function = getattr(factory, "func", factory)
    return f"factory({getattr(function, '__name__', type(function).__name__).strip('<>')})"


def is_factory(name: object) -> bool:
    return str(name).startswith("factory(")


@contextlib.contextmanager
def lending(name: str, factory: Factory) -> Iterator[None]:
    before = dict(_lent)
    _lent[name] = factory
    try:
        yield
    finally:
        _lent.clear()
        _lent.update(before)


def find_factory(name: str) -> Factory:
    if name not in _lent:
        raise Refusal(
            f"This run's environment came from a function, {name}, which is not saved.\n"
            "In Python, give it again: rlplat.resume(RUN, env=factory). To play the run from the "
            "command line, name one with the same spaces: rlplat eval RUN env.id=ID"
        )
    return _lent[name]


def preset_for(factory: Factory, kwargs: dict[str, Any]) -> str:
    """`gym` or `pettingzoo`, by what it returns."""
    import gymnasium
    import pettingzoo

    advice = "env should be a function that returns a new Gymnasium or PettingZoo environment"
    if not callable(factory):
        raise Refusal(f"{advice}, and is a {type(factory).__name__}.")
    try:
        env = factory(**kwargs)
    except Exception as error:
        raise Refusal(f"{id_of(factory)} raised {type(error).__name__}: {error}") from error
    if not isinstance(env, gymnasium.Env | pettingzoo.ParallelEnv | pettingzoo.AECEnv):
        raise Refusal(f"{advice}, and it returns a {type(env).__name__}.")
    env.close()
    return "gym" if isinstance(env, gymnasium.Env) else "pettingzoo"
