"""Turns `env=…` into something from which any process can open environments."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import pickle
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle

from rlplat.config import EnvConfig
from rlplat.envs.batched import BatchedGame
from rlplat.envs.batched_env import BatchedEnv
from rlplat.envs.bots import BotName, Bots
from rlplat.envs.checks.first_steps import (
    first_batches,
    first_steps,
    interference,
    repeats,
    starts_alike,
)
from rlplat.envs.checks.kept_info import kept_by_game, kept_in_batch
from rlplat.envs.checks.misplaced_masks import misplaced_mask
from rlplat.envs.checks.statistics import running_statistics
from rlplat.envs.curriculum import Curriculum
from rlplat.envs.game import Adapter, Game, Misreport, Probabilities, Purpose, codec_for
from rlplat.envs.isolated import isolated
from rlplat.envs.layers import environments_in, is_atari, is_stock, state_holders
from rlplat.envs.module_variables import set_from_outside, with_variables
from rlplat.envs.spaces import too_large_for_float32, with_codes_unscaled
from rlplat.envs.stored import with_innermost_state, without_masks
from rlplat.envs.sync_vector import SyncVectorEnv
from rlplat.envs.vector import VectorEnv, blank_buffer
from rlplat.envs.wrappers import wrapped
from rlplat.errors import Refusal, RlplatError
from rlplat.spec import Arrays, EnvSpec, leaves_of
from rlplat.system.devices.arrays import is_tensor
from rlplat.system.imports import load_class
from rlplat.system.secrets import reveal, scrub
from rlplat.system.seeding import (
    GPU,
    OwnGenerators,
    Stream,
    derive,
    global_generators,
    save_globals,
)

log = logging.getLogger(__name__)

SLOW_STEP_SECONDS = 2e-3
PROBE_SIZE = 2
_opened: weakref.WeakKeyDictionary[SyncVectorEnv, object] = weakref.WeakKeyDictionary()
"""What this process has opened, each with the `make` of its source."""


@dataclass
class EnvSource:
    cfg: EnvConfig
    spec: EnvSpec
    make: Callable[..., Any] | None
    vectorised: bool
    """The library steps many environments by itself, on threads."""
    memory: int
    """Bytes for each environment."""
    step_seconds: float = 0.0
    max_steps: int | None = None
    """For a library that steps its own environments, since only it can cut episodes short."""
    stock: bool = False
    """It is wholly a known library's, so a process may hold any number."""
    draws: tuple[str, ...] = ()
    """The libraries from whose global generators it was seen to draw."""
    state_unasked: bool = False
    """It may have a state that `spec` does not describe."""
    counts_episodes: bool = False
    """Whether an episode depends on how many came before it, as with a list of levels."""
    has_unread_state: bool = False
    """It has a `state()` that its adapter cannot give."""
    batched: bool = False
    """It makes a `BatchedGame`."""
    gpu: str | None = None
    """That game's."""
    trained_on: Any = None
    """For the source of `eval.env`: the `make` of training's."""
    bots: tuple[BotName, ...] = ()
    """Those that a step buffer's `bot` may seat."""
    assesses: bool = False
    """Its game has an `assess` of its own."""
    frame_limit: bool = False
    """Its games have no time limit of their own, so one that is truncated was cut short."""
    large_obs: tuple[str, ...] = ()
    """The parts of the observation that have to stay float64 until they are normalised."""
    flaw: str | None = None
    """Why no new run may use it. A stored run that did still opens."""
    _told_of_flaw: bool = False
    _evaluated_on: EnvSource | None = None

    @classmethod
    def unopened(cls, cfg: EnvConfig, spec: EnvSpec) -> EnvSource:
        """From a saved spec. The simulator is not needed until an environment is asked for."""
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

    def for_evaluation(self, env: EnvConfig) -> EnvSource:
        """Itself, or else the source of these other settings, which must have its spaces."""
        if env == self.cfg:
            return self
        if self._evaluated_on is None or self._evaluated_on.cfg != env:
            self._evaluated_on = dataclasses.replace(probe(env, False), trained_on=self.make)
        self._evaluated_on.require_spaces_of(self.spec)
        return self._evaluated_on

    def require_spaces_of(self, trained: EnvSpec) -> None:
        """For playing a policy in another environment than its own."""
        with contextlib.suppress(Refusal):
            self.require_same_as(trained)
            if leaves_of(self.spec) == leaves_of(trained):
                return
        spec = self.spec
        ours = (spec.agents, spec.obs, spec.heads, leaves_of(spec))
        theirs = (trained.agents, trained.obs, trained.heads, leaves_of(trained))
        parts = zip(("agents", "observations", "actions", "actions"), ours, theirs, strict=True)
        what, now, then = next(part for part in parts if part[1] != part[2])
        if isinstance(now, dict) and isinstance(then, dict):
            key = next(key for key in {**then, **now} if now.get(key) != then.get(key))
            now, then = (f"{key}: {part.get(key, 'none')}" for part in (now, then))
        raise Refusal(
            f"The {what} of the environment to play have changed from those of training.\n"
            f"Now  {str(now)[:300]}\nThen {str(then)[:300]}\n"
            "Change only what leaves its spaces as they are, or add a wrapper that restores them."
        )

    def without_state(self) -> EnvSource:
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, state_size=0))

    def find_state(self) -> None:
        """Describe the state that `probe` was told not to ask for."""
        if self.state_unasked:
            with on_trial(self.cfg), contextlib.closing(self._maker("train")()) as game:
                game.reset(0)
                self.spec, self.state_unasked = game.describe_state(self.spec), False

    def interference(self) -> str | None:
        """How two in one process harm each other, if they are seen to."""
        if self.stock or self.vectorised:
            return None
        with on_trial(self.cfg):
            make = functools.partial(isolated, self._maker("train"), self.draws, 0)
            return interference(make, self.spec)

    def check_bot(self, name: BotName) -> None:
        if self.vectorised:
            raise Refusal(
                f"env={self.cfg.name} is batched, so no bot can play in it.\n"
                "Choose random or a run as the opponent."
            )
        with on_trial(self.cfg), contextlib.closing(self._maker("train")()) as game:
            Bots(game, [name], codec_for(self.spec))

    def assess(self, probabilities: Probabilities) -> dict[str, float]:
        if not self.assesses:
            return {}
        with contextlib.closing(self._maker("eval")()) as game:
            return game.assess(probabilities)

    def require_same_as(self, then: EnvSpec) -> None:
        if self.flaw and not self._told_of_flaw:
            self._told_of_flaw = True
            log.warning("%s That takes a new run: this one is played as it stands.", self.flaw)
        self.spec = self.spec.continuing(then)
        if self.spec.native.get("masked") and not then.native.get("masked"):
            self._stay_unmasked(then)
        if self.spec.state_size not in (0, then.state_size):
            self._keep_innermost_state(then)
        if (then.agents, then.obs, then.heads) != (
            self.spec.agents,
            self.spec.obs,
            self.spec.heads,
        ):
            raise Refusal(
                "The environment's agents, observations or actions have changed since the "
                "checkpoint.\nPut the environment back as it was, or start a new run."
            )

    def _keep_innermost_state(self, then: EnvSpec) -> None:
        make = functools.partial(with_innermost_state, self.make)
        with contextlib.suppress(Refusal), on_trial(self.cfg):
            with contextlib.closing(make("train")) as game:
                game.reset(0)
                size = game.state().size
            if size == then.state_size:
                self.make, self.spec = make, dataclasses.replace(self.spec, state_size=size)

    def _stay_unmasked(self, then: EnvSpec) -> None:
        """A run that has learnt without masks that rlplat did not find goes on without them."""
        make = functools.partial(without_masks, self.make)
        batch = (PROBE_SIZE, 0) if self.batched else ()
        with on_trial(self.cfg), contextlib.closing(make("train", *batch)) as game:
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
        self, purpose: Purpose, seed: int, buffer: Arrays, first: int = 0, own_process: bool = True
    ) -> VectorEnv:
        """The environments from number `first` on, one for each row of `buffer`, here."""
        if self.make is None:
            return self.probed().open(purpose, seed, buffer, first, own_process)
        curriculum = Curriculum(self.cfg)
        if self.batched:
            moves = is_tensor(buffer["done"])
            draws_on_gpu = not self.stock and (moves or self.gpu not in (None, "any"))
            generators = OwnGenerators((*self.draws, GPU) if draws_on_gpu else self.draws)
            generators.seed(derive(seed, Stream.GLOBAL, first))
            with generators:
                game = self.make(purpose, len(buffer["done"]), derive(seed, Stream.EPISODES, first))
                game = game.to(buffer["done"].device) if moves else game
            return BatchedEnv(game, self.spec, buffer, seed, first, curriculum, generators)
        if self.vectorised:
            envs: VectorEnv = self.make(purpose, seed, buffer, first, self.max_steps)
            return envs
        make = self._maker(purpose)
        envs = SyncVectorEnv(
            make, self.spec, buffer, seed, first, self.draws, own_process, curriculum, self.bots
        )
        _opened[envs] = self.make
        return envs

    def open_here(
        self, purpose: Purpose, seed: int, num_envs: int, first: int = 0, device: Any = None
    ) -> VectorEnv:
        """Beside a network, whose generator is not the environments' to seed.

        A simulator that can run on the GPU `device` gets its step buffer there.
        """
        on_gpu = device is not None and device.type != "cpu" and self.gpu in ("any", str(device))
        buffer = blank_buffer(self.spec, num_envs, device if on_gpu else None)
        return self.open(purpose, seed, buffer, first, own_process=False)

    def open_in_this_process(self) -> list[SyncVectorEnv]:
        ours = self.trained_on or self.make
        return [envs for envs, make in _opened.items() if make is ours and envs.games]


def probe(cfg: EnvConfig, ask_state: bool = True) -> EnvSource:
    """Make one environment, and prove with a few steps that it returns what it declares.

    Without `ask_state` its `state()` is not called.
    """
    adapter = load_class(cfg.adapter, Adapter, "env.adapter")  # type: ignore[type-abstract]
    with on_trial(cfg):
        revealed, curriculum = reveal(cfg, "env"), Curriculum(cfg)
        make = adapter.maker(revealed)
        if wrappers := revealed.wrappers:
            make = functools.partial(wrapped, make, wrappers)
        before, batched = save_globals(), issubclass(adapter, BatchedGame)
        with contextlib.closing(make("train", *(PROBE_SIZE, 0) * batched)) as game:
            if isinstance(game, VectorEnv) and (curriculum or cfg.log_info or cfg.keep_info):
                raise Refusal(
                    f"env={cfg.name} steps its environments out of Python's sight, so it has no "
                    "env.schedules, env.log_info or env.keep_info.\nLeave them out, or use env=gym."
                )
            curriculum.apply(game, 0)
            spec = game.describe()
            spec = dataclasses.replace(spec, info=spec.info | cfg.log_info)
            if spec.turn_based:  # A row holds moves from several moments, so no one state.
                spec = dataclasses.replace(spec, state_size=0)
                game.has_unread_state = bool(state_holders(getattr(game, "env", None)))
            modules = (type(x).__module__ for x in environments_in(game))
            if variables := set_from_outside([*modules, str(getattr(cfg, "id", "")).split(":")[0]]):
                make = functools.partial(with_variables, variables, os.getpid(), make)
            source = EnvSource(cfg, spec, make, not isinstance(game, Game), game.memory)
            source.stock, source.batched = is_stock(game), batched
            source.gpu = getattr(game, "gpu", None)
            source.frame_limit, source.has_unread_state = is_atari(game), game.has_unread_state
            seen = []
            if batched:
                envs = BatchedEnv(game, spec, blank_buffer(spec, PROBE_SIZE), 0, 0, curriculum)
                seen = list(first_batches(envs))
                kept = kept_in_batch(cfg.keep_info, envs.latest_info, spec)
                source.spec = dataclasses.replace(spec, kept_info=kept)
            asks = type(game).describe_state is not Adapter.describe_state
            source.state_unasked = asks and not (spec.state_size or spec.turn_based)
            if ask_state and source.state_unasked:
                source.spec, source.state_unasked = game.describe_state(source.spec), False
            if isinstance(game, Game):
                kept = kept_by_game(cfg.keep_info, game, source.spec)
                source.spec = dataclasses.replace(source.spec, kept_info=kept)
                source.assesses = type(game).assess is not Game.assess
                steps = list(first_steps(game, source.spec))
                source.step_seconds = min(step.seconds for step in steps)
                seen = [step.peaks for step in steps]
                source.counts_episodes = not (source.stock or repeats(game, source.spec, steps))
            if seen:
                peaks = {key: max(each[key] for each in seen) for key in spec.obs}
                source.spec = with_codes_unscaled(source.spec, peaks)
                source.large_obs = too_large_for_float32(spec, peaks)
            source.flaw = game.flaw or running_statistics(game, spec) or misplaced_mask(game, spec)
        if source.counts_episodes:  # It may only be ignoring its seed.
            source.counts_episodes = starts_alike(functools.partial(make, "train"), source.spec)
        if not source.stock:
            after = save_globals(before)
            source.draws = tuple(name for name in before if before[name] != after[name])
    return source


@contextlib.contextmanager
def on_trial(cfg: EnvConfig) -> Iterator[None]:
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
