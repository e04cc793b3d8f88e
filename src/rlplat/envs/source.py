"""Turns `env=…` into something from which any process can open copies."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlplat.config import EnvConfig
from rlplat.envs.game import Adapter, Game, Outcome, Purpose, codec_for
from rlplat.envs.sync_vector import SyncVectorEnv
from rlplat.envs.vector import VectorEnv, blank_frame
from rlplat.errors import Refusal, RlplatError
from rlplat.imports import load_class
from rlplat.spec import Arrays, EnvSpec, allocate

PROBE_STEPS = 3
SLOW_STEP_SECONDS = 2e-3


@dataclass
class EnvSource:
    cfg: EnvConfig
    spec: EnvSpec
    make: Callable[..., Any] | None
    vectorised: bool
    """The library steps many copies by itself, on threads."""
    memory: int
    """Bytes for each copy."""
    step_seconds: float = 0.0
    max_steps: int | None = None
    """For a library that steps its own copies, since only it can cut their episodes short."""

    @classmethod
    def unopened(cls, cfg: EnvConfig, spec: EnvSpec) -> EnvSource:
        """From a saved spec. The simulator is not needed until a copy is asked for."""
        return cls(cfg, spec, None, False, 0)

    @property
    def slow(self) -> bool:
        """Whether a step costs clearly more than a round trip to a worker."""
        return self.step_seconds > SLOW_STEP_SECONDS

    def require_same_as(self, then: EnvSpec) -> None:
        if (then.agents, then.obs, then.heads) != (
            self.spec.agents,
            self.spec.obs,
            self.spec.heads,
        ):
            raise Refusal(
                "The environment's agents, observations or actions have changed since the "
                "checkpoint.\nPut the environment back as it was, or start a new run."
            )

    def open(self, purpose: Purpose, seed: int, frame: Arrays, first: int = 0) -> VectorEnv:
        """The copies from number `first` on, as many as `frame` has rows, in this process."""
        if self.make is None:
            probed = dataclasses.replace(probe(self.cfg), max_steps=self.max_steps)
            return probed.open(purpose, seed, frame, first)
        if self.vectorised:
            envs: VectorEnv = self.make(purpose, seed, frame, first, self.max_steps)
            return envs
        return SyncVectorEnv(functools.partial(self.make, purpose), self.spec, frame, seed, first)

    def open_here(self, purpose: Purpose, seed: int, copies: int, first: int = 0) -> VectorEnv:
        return self.open(purpose, seed, blank_frame(self.spec, copies), first)


def probe(cfg: EnvConfig) -> EnvSource:
    """Make one copy, and prove with a few steps that it returns what it declares."""
    adapter = load_class(cfg.adapter, Adapter, "env.adapter")  # type: ignore[type-abstract]
    try:
        make = adapter.maker(cfg)
        with contextlib.closing(make("train")) as copy:
            source = EnvSource(cfg, copy.describe(), make, isinstance(copy, VectorEnv), copy.memory)
            if isinstance(copy, Game):
                source.step_seconds = _try_steps(copy, source.spec)
    except RlplatError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Refusal(
            f"env={cfg.name} failed its first steps with {type(error).__name__}: {error}\n"
            f"This was at {place.filename}, line {place.lineno}. "
            "Check the environment and its settings."
        ) from error
    return source


def _try_steps(game: Game, spec: EnvSpec) -> float:
    """Returns the seconds that the quickest step took."""
    codec = codec_for(spec)
    view = allocate(spec.view_layout() | spec.step_layout())

    def check(outcome: Outcome, call: str) -> None:
        try:
            for agent in outcome.acting:
                codec.check(agent, outcome.obs[agent])
                if np.ndim(outcome.reward.get(agent, 0.0)):
                    raise ValueError("the reward is an array, and should be one number")
            codec.encode(outcome.acting, outcome.obs, outcome.info, view)
        except ValueError as error:
            raise Refusal(
                f"The environment's {call}() does not return what it declares: {error}.\n"
                "Correct the space that it declares, or what it returns."
            ) from error

    outcome = game.reset(0)
    check(outcome, "reset")
    seconds: list[float] = []
    while outcome.acting and len(seconds) < PROBE_STEPS:
        for name, head in spec.heads.items():
            if head.masked and not head.continuous:
                view[f"action/{name}"][:] = view[f"mask/{name}"].argmax(-1)
        start = time.perf_counter()
        outcome = game.step(codec.decode(outcome.acting, view))
        seconds.append(time.perf_counter() - start)
        check(outcome, "step")
    return min(seconds, default=0.0)
