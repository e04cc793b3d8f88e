"""Settings that wait for the environment: only its action space tells whether they apply."""

from __future__ import annotations

from typing import Any

from rlplat.config import Config, parse
from rlplat.config.run import flatten
from rlplat.runs.compose.trees import Tree, merged


def settle(cfg: Config, continuous: bool) -> str | None:
    """Applies `cfg.if_continuous` in place, or drops it. Returns a notice of what was applied."""
    pending, cfg.if_continuous = cfg.if_continuous, {}
    if not (pending and continuous):
        return None
    _copy(parse(merged(cfg.to_dict(), pending)), cfg, pending)
    settings = " ".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in flatten(pending).items()
    )
    return f"The actions are continuous, so {cfg.agent.name} starts from {settings}"


def _copy(source: Any, target: Any, keys: Tree) -> None:
    for key, inner in keys.items():
        value = getattr(source, key)
        if isinstance(inner, dict) and not isinstance(value, dict):
            _copy(value, getattr(target, key), inner)
        else:
            setattr(target, key, value)
