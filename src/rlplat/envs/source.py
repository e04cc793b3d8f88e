"""Turns `env=…` into something from which any process can open copies."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import pickle
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle

from rlplat.config import EnvConfig
from rlplat.envs.first_steps import first_steps, interference
from rlplat.envs.game import Adapter, Game, Misreport, Purpose
from rlplat.envs.isolated import isolated
from rlplat.envs.layers import is_stock
from rlplat.envs.sync_vector import SyncVectorEnv
from rlplat.envs.vector import VectorEnv, blank_frame
from rlplat.errors import Refusal, RlplatError
from rlplat.imports import load_class
from rlplat.secrets import reveal, scrub
from rlplat.seeding import global_generators, save_globals
from rlplat.spec import Arrays, EnvSpec

log = logging.getLogger(__name__)

SLOW_STEP_SECONDS = 2e-3
_opened: weakref.WeakKeyDictionary[SyncVectorEnv, object] = weakref.WeakKeyDictionary()
"""What this process has opened, each with the `make` of its source."""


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
    stock: bool = False
    """It is wholly a known library's, so a process may hold any number."""
    draws: tuple[str, ...] = ()
    """The libraries from whose global generators it was seen to draw."""
    state_unasked: bool = False
    """It may have a state that `spec` does not describe."""

    @classmethod
    def unopened(cls, cfg: EnvConfig, spec: EnvSpec) -> EnvSource:
        """From a saved spec. The simulator is not needed until a copy is asked for."""
        return cls(cfg, spec, None, False, 0)

    @property
    def slow(self) -> bool:
        """Whether a step costs clearly more than a round trip to a worker."""
        return self.step_seconds > SLOW_STEP_SECONDS

    @property
    def portable(self) -> bool:
        """Whether it can be sent to a worker."""
        try:
            cloudpickle.dumps(self.make)
        except (TypeError, RuntimeError, ValueError, pickle.PicklingError):
            return False
        return True

    def probed(self) -> EnvSource:
        """Itself; or for one from a saved spec, the same with its simulator found."""
        if self.make is not None:
            return self
        found = probe(self.cfg, ask_state=bool(self.spec.state_size))
        found.require_same_as(self.spec)
        found.max_steps = self.max_steps
        return found if self.spec.state_size else found.without_state()

    def without_state(self) -> EnvSource:
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, state_size=0))

    def find_state(self) -> None:
        """Describe the state that `probe` was told not to ask for."""
        if self.state_unasked:
            with _on_trial(self.cfg), contextlib.closing(self._maker("train")()) as game:
                game.reset(0)
                self.spec, self.state_unasked = game.describe_state(self.spec), False

    def interference(self) -> str | None:
        """How two in one process harm each other, if they are seen to."""
        if self.stock or self.vectorised:
            return None
        with _on_trial(self.cfg):
            make = functools.partial(isolated, self._maker("train"), self.draws, 0)
            return interference(make, self.spec)

    def require_same_as(self, then: EnvSpec) -> None:
        self.spec = self.spec.continuing(then)
        if self.spec.native.get("masked") and not then.native.get("masked"):
            self._stay_unmasked(then)
        if (then.agents, then.obs, then.heads) != (
            self.spec.agents,
            self.spec.obs,
            self.spec.heads,
        ):
            raise Refusal(
                "The environment's agents, observations or actions have changed since the "
                "checkpoint.\nPut the environment back as it was, or start a new run."
            )

    def _stay_unmasked(self, then: EnvSpec) -> None:
        """A run that has learnt without a wrapper's `action_masks()` goes on without it."""
        make = functools.partial(_without_mask_method, self.make)
        with _on_trial(self.cfg), contextlib.closing(make("train")) as game:
            heads = game.describe().heads
        if heads == then.heads:
            native = self.spec.native | {"masked": False}
            self.make, self.spec = make, dataclasses.replace(self.spec, heads=heads, native=native)
            log.warning(
                "This run was trained without the environment's action_masks(), and goes on so: "
                "it may play illegal actions.\nA new run is masked."
            )

    def _maker(self, purpose: Purpose) -> Callable[[], Game]:
        assert self.make is not None
        return functools.partial(self.make, purpose)

    def open(
        self, purpose: Purpose, seed: int, frame: Arrays, first: int = 0, own_process: bool = True
    ) -> VectorEnv:
        """The copies from number `first` on, as many as `frame` has rows, in this process."""
        if self.make is None:
            return self.probed().open(purpose, seed, frame, first, own_process)
        if self.vectorised:
            envs: VectorEnv = self.make(purpose, seed, frame, first, self.max_steps)
            return envs
        make = self._maker(purpose)
        envs = SyncVectorEnv(make, self.spec, frame, seed, first, self.draws, own_process)
        _opened[envs] = self.make
        return envs

    def open_here(self, purpose: Purpose, seed: int, copies: int, first: int = 0) -> VectorEnv:
        """Beside a network, whose generator is not the environments' to seed."""
        return self.open(purpose, seed, blank_frame(self.spec, copies), first, own_process=False)

    def open_in_this_process(self) -> list[SyncVectorEnv]:
        return [envs for envs, make in _opened.items() if make is self.make and envs.games]


def _without_mask_method(make: Any, purpose: Purpose) -> Any:
    game = make(purpose)
    game._masks = None
    return game


def probe(cfg: EnvConfig, ask_state: bool = True) -> EnvSource:
    """Make one copy, and prove with a few steps that it returns what it declares.

    Without `ask_state` its `state()` is not called.
    """
    adapter = load_class(cfg.adapter, Adapter, "env.adapter")  # type: ignore[type-abstract]
    with _on_trial(cfg):
        make = adapter.maker(reveal(cfg, "env"))
        before = save_globals()
        with contextlib.closing(make("train")) as copy:
            source = EnvSource(cfg, copy.describe(), make, isinstance(copy, VectorEnv), copy.memory)
            source.stock = is_stock(copy)
            asks = type(copy).describe_state is not Adapter.describe_state
            source.state_unasked = asks and not source.spec.state_size
            if ask_state and source.state_unasked:
                source.spec, source.state_unasked = copy.describe_state(source.spec), False
            if isinstance(copy, Game):
                _, *steps = first_steps(copy, source.spec)
                source.step_seconds = min(step.seconds for step in steps)
        if not source.stock:
            after = save_globals(before)
            source.draws = tuple(name for name in before if before[name] != after[name])
    return source


@contextlib.contextmanager
def _on_trial(cfg: EnvConfig) -> Iterator[None]:
    """Whatever goes wrong is a refusal, and no global generator is the worse for it."""
    try:
        with global_generators(0):
            yield
    except Misreport as error:
        raise Refusal(str(error)) from error
    except RlplatError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Refusal(
            f"env={cfg.name} failed its first steps with {type(error).__name__}: "
            f"{scrub(str(error))}\nThis was at {place.filename}, line {place.lineno}. "
            "Check the environment and its settings."
        ) from error
