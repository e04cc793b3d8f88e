"""Gives a run of an earlier release its environment as it was read when the run was trained."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from typing import Any

from rlplat.envs.adapters.gym import SoloGame
from rlplat.envs.layers import layers_of
from rlplat.envs.probing import PROBE_SIZE, Findings, on_trial
from rlplat.errors import Refusal
from rlplat.spec import EnvSpec

log = logging.getLogger(__name__)


def read_as_when_trained(found: Findings, then: EnvSpec) -> None:
    if found.spec.native.get("masked") and not then.native.get("masked"):
        _stay_unmasked(found, then)
    if found.spec.state_size not in (0, then.state_size):
        _keep_innermost_state(found, then)


def _stay_unmasked(found: Findings, then: EnvSpec) -> None:
    """A run that has learnt without masks that rlplat did not find goes on without them."""
    make = functools.partial(without_masks, found.make)
    batch = (PROBE_SIZE, 0) if found.batched else ()
    with on_trial(found.cfg), contextlib.closing(make("train", *batch)) as game:
        heads = game.describe().heads
    if heads == then.heads:
        native = found.spec.native | {"masked": False}
        found.make, found.spec = make, dataclasses.replace(found.spec, heads=heads, native=native)
        log.warning(
            "This run was trained without the environment's action_masks(), and goes on so: "
            "it may play illegal actions.\nA new run is masked."
        )


def _keep_innermost_state(found: Findings, then: EnvSpec) -> None:
    make = functools.partial(with_innermost_state, found.make)
    with contextlib.suppress(Refusal), on_trial(found.cfg):
        with contextlib.closing(make("train")) as game:
            game.reset(0)
            size = game.state().size
        if size == then.state_size:
            found.make, found.spec = make, dataclasses.replace(found.spec, state_size=size)


def without_masks(make: Any, *arguments: Any) -> Any:
    game = make(*arguments)
    game.ignore_masks()
    return game


def with_innermost_state(make: Any, *arguments: Any) -> Any:
    """A Gymnasium wrapper's own `state()` was once passed over. A PettingZoo one's never was."""
    game = make(*arguments)
    if isinstance(game, SoloGame):
        game.state_holder = layers_of(game)[-1]
    return game
