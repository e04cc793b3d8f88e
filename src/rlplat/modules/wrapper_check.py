"""Whether a stored run would see a game, and act in it, through the wrappers that it knows."""

from __future__ import annotations

import json
import shlex
from typing import Any

from rlplat.config import Config, EnvConfig
from rlplat.config.secret_hashes import hashes_in, with_hashes
from rlplat.config.validation import evaluation_env
from rlplat.errors import Refusal


def trained_behind(cfg: Config, env: EnvConfig) -> bool:
    """Whether the run of `cfg` was trained behind the wrappers that `env` has now."""
    return _comparable(cfg.env, cfg) == _comparable(env)


def require_wrappers(run: str, cfg: Config, game: EnvConfig) -> None:
    """Refuses a run that was neither trained nor evaluated behind the wrappers of `game`."""
    if trained_behind(cfg, game) or _comparable(evaluation_env(cfg), cfg) == _comparable(game):
        return
    override = f"eval.env.wrappers={_typed(game.wrappers)}"
    raise Refusal(
        f"{run} cannot play here. It was trained with env.wrappers="
        f"{_typed(_comparable(cfg.env, cfg))}, and this game has {_typed(_comparable(game))}.\n"
        "Choose runs that have the same wrappers. If these change neither observations nor "
        "actions, first evaluate that run behind the game's:\n"
        f"rlplat resume RUN {shlex.quote(override)}"
    )


def _comparable(env: EnvConfig, run: Config | None = None) -> list[dict[str, Any]]:
    """A variable's name stands for the value that it had in `run`, or else has now."""
    wrappers = env.wrappers
    return with_hashes(wrappers, hashes_in(wrappers) | (run.tracking.secret_hashes if run else {}))


def _typed(value: Any) -> str:
    """As it is written in an override."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_typed(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_typed, value)) + "]"
    return value if isinstance(value, str) else json.dumps(value)
