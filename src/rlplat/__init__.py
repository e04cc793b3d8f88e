"""Reinforcement-learning experiments that are right, fast and hard to lose."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlplat.launch import resume, train
    from rlplat.policy import load_policy, replay_nan

__all__ = ["load_policy", "replay_nan", "resume", "train"]

_HOMES = {"train": "launch", "resume": "launch", "load_policy": "policy", "replay_nan": "policy"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that workers and `--help` never load what they do not need."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rlplat' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rlplat.{_HOMES[name]}"), name)
