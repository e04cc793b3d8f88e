"""Makers that give a stored run its environment as it was read when the run was trained."""

from __future__ import annotations

from typing import Any

from rlplat.envs.layers import layers_of


def without_masks(make: Any, *arguments: Any) -> Any:
    game = make(*arguments)
    game.ignore_masks()
    return game


def with_innermost_state(make: Any, *arguments: Any) -> Any:
    """A wrapper's own `state()` was once passed over."""
    game = make(*arguments)
    game.state_holder = layers_of(game)[-1]
    return game
