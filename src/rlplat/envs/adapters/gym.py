"""Gymnasium environments: one agent, or several in tuple spaces with a reward for each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration

from rlplat.config import LibraryConfig
from rlplat.envs.adapters.factories import find_factory, is_factory
from rlplat.envs.adapters.registrations import Registered, import_task
from rlplat.envs.adapters.wrapped import WrappedGame
from rlplat.envs.game import ByAgent, Game, Misreport, Outcome, Purpose
from rlplat.envs.layers import layers_of, mask_method
from rlplat.envs.spaces import MASK, describe_spaces, has_mask, with_state, with_teams
from rlplat.envs.wrappers import wrap
from rlplat.errors import Refusal, suggest
from rlplat.spec import EnvSpec

SOLO = "agent"
RESET = "it should be an observation and a dict"
STEP = "it should be an observation, a reward, the flags terminated and truncated, and a dict"


class SoloGame(WrappedGame):
    """A Gymnasium environment with one agent. A subclass only has to construct it."""

    def __init__(self, env: gymnasium.Env, channels: str = "auto") -> None:
        self.env, self._channels = env, channels
        self._masks = mask_method(env)

    def wrap(self, wrapper: Callable[[Any], Any]) -> None:
        self.env = wrapper(self.env)
        self._masks = mask_method(self.env)

    def describe(self) -> EnvSpec:
        outcome = self.reset(0)
        return describe_spaces(
            {SOLO: (self.env.observation_space, self.env.action_space)},
            masked=has_mask(outcome.obs, outcome.info),
            channels=self._channels,
        )

    def reset(self, seed: int) -> Outcome:
        obs, info = self._reset_env(seed)
        return Outcome((SOLO,), {SOLO: obs}, self._told(info))

    def _reset_env(self, seed: int) -> tuple[Any, Any]:
        report = self.env.reset(seed=seed)
        try:
            obs, info = report
        except (TypeError, ValueError) as error:
            raise Misreport.by("reset", RESET) from error
        return obs, info

    def step(self, actions: ByAgent) -> Outcome:
        return self.outcome_of(self.env.step(actions[SOLO]))

    def steps_plainly(self) -> bool:
        """Whether `step` adds nothing to what the environment reports."""
        own = all(getattr(type(self), x) is getattr(SoloGame, x) for x in ("step", "_told"))
        return own and self._masks is None

    def outcome_of(self, report: Any) -> Outcome:
        try:
            obs, reward, terminated, truncated, info = report
            acting = () if terminated or truncated else (SOLO,)
        except (TypeError, ValueError) as error:
            raise Misreport.by("step", STEP) from error
        return Outcome(
            acting, {SOLO: obs}, self._told(info), {SOLO: reward}, {SOLO: not terminated}
        )

    def _told(self, info: dict[str, Any]) -> ByAgent:
        return {SOLO: info if self._masks is None else {**(info or {}), MASK: self._masks()}}

    def ignore_masks(self) -> None:
        self._masks = None


class GymGame(SoloGame):
    """Whatever `env.id` names."""

    @classmethod
    def maker(cls, cfg: LibraryConfig) -> Callable[..., Game]:
        registration = find_registration(cfg.id)
        env = _make(cfg, registration, "train")
        try:
            several = _has_several_agents(wrap(env, cfg.wrappers))
        finally:
            env.close()
        game: Callable[..., Game] = TupleGame if several else cls
        if is_factory(cfg.id):
            return functools.partial(game, cfg, registration)
        return Registered(game, cfg, registration, find_registration)

    def __init__(self, cfg: LibraryConfig, registration: Registration, purpose: Purpose) -> None:
        super().__init__(_make(cfg, registration, purpose), cfg.channels)
        self.cfg = cfg

    def describe(self) -> EnvSpec:
        return with_teams(super().describe(), self.cfg)

    def describe_state(self, spec: EnvSpec) -> EnvSpec:
        return with_state(spec, self.env)


class TupleGame(GymGame):
    """Agent `i` has entry `i` of the observations, actions, rewards and masks."""

    # These are first read once the wrappers are on.
    @functools.cached_property
    def _spaces(self) -> dict[int, tuple[spaces.Space, spaces.Space]]:
        seen, done = self.env.observation_space, self.env.action_space
        assert isinstance(seen, spaces.Tuple) and isinstance(done, spaces.Tuple)
        return dict(enumerate(zip(seen.spaces, done.spaces, strict=True)))

    @functools.cached_property
    def _everyone(self) -> tuple[int, ...]:
        return tuple(self._spaces)

    @functools.cached_property
    def _actions(self) -> list[Any]:
        return [_idle(done) for _, done in self._spaces.values()]

    def describe(self) -> EnvSpec:
        outcome = self.reset(0)
        spec = describe_spaces(
            dict(self._spaces.items()),
            masked=has_mask(outcome.obs, outcome.info),
            multi_agent=True,
            channels=self.cfg.channels,
            agent_id=self.cfg.agent_id,
        )
        return with_teams(spec, self.cfg)

    def reset(self, seed: int) -> Outcome:
        obs, info = self._reset_env(seed)
        return Outcome(self._everyone, self._listed("reset", "observations", obs), self._told(info))

    def step(self, actions: ByAgent) -> Outcome:
        everyone = self._everyone
        joint = tuple(actions.get(agent, self._actions[agent]) for agent in everyone)
        report = self.env.step(joint)
        try:
            obs, reward, terminated, truncated, info = report
            ended, cut = self._each("flags", terminated), self._each("flags", truncated)
            acting = tuple(a for a in everyone if a in actions and not (ended[a] or cut[a]))
        except (TypeError, ValueError) as error:
            raise Misreport.by("step", STEP) from error
        survived: ByAgent = {agent: not ended[agent] for agent in everyone}
        # One number for all is for those who acted, not for those who have left.
        rewards = (
            self._each("rewards", reward) if _is_list(reward) else dict.fromkeys(actions, reward)
        )
        seen = self._listed("step", "observations", obs)
        return Outcome(acting, seen, self._told(info), rewards, survived)

    def _each(self, what: str, value: Any) -> ByAgent:
        if _is_list(value):
            return self._listed("step", what, value)
        return dict.fromkeys(self._everyone, value)

    def _listed(self, method: str, what: str, values: Any) -> ByAgent:
        count = len(values) if hasattr(values, "__len__") else 0
        if count != len(self._everyone):
            raise Misreport.by(method, f"it has {count} {what}, for {len(self._everyone)} agents")
        return dict(enumerate(values))

    def _told(self, info: dict[str, Any]) -> ByAgent:
        given = info.get(MASK) if isinstance(info, Mapping) else None
        if given is None and self._masks is not None:
            given = self._masks()
        if given is None:
            return dict.fromkeys(self._everyone, info)
        masks = _split(given, [done for _, done in self._spaces.values()])
        if len(masks) != len(self._everyone):
            raise Misreport.by("step", f"its {MASK} is not one mask for each agent")
        return {agent: {**(info or {}), MASK: masks[agent]} for agent in self._everyone}


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _split(masks: Any, action_spaces: Sequence[spaces.Space]) -> Any:
    """A mask for each agent, from those or from one flat array of them all."""
    if isinstance(masks, Mapping) or not len(masks) or not np.isscalar(masks[0]):
        return masks
    return np.split(np.asarray(masks), np.cumsum(list(map(spaces.flatdim, action_spaces)))[:-1])


def find_registration(name: str) -> Registration:
    if is_factory(name):
        return Registration("Factory-v0", find_factory(name))
    module, _, name = name.rpartition(":")
    if module or name.startswith("ALE/"):
        import_task(module or "ale_py")
    versions = [entry for entry in gymnasium.registry.values() if name in (entry.id, entry.name)]
    if not versions:
        raise Refusal(
            f"Gymnasium has no environment {name}. {suggest(name, gymnasium.registry)}\n"
            "For one that a module of yours registers, write env.id=module:Name-v0."
        )
    return max(versions, key=lambda entry: entry.version or 0)


def _make(cfg: LibraryConfig, registration: Registration, purpose: Purpose) -> gymnasium.Env:
    kwargs: Any = cfg.kwargs | ({"render_mode": "rgb_array"} if purpose == "video" else {})
    # The probe checks what Gymnasium's checker would, and that one rejects a list of rewards.
    return gymnasium.make(registration, disable_env_checker=True, **kwargs)


def _idle(space: spaces.Space) -> Any:
    """Some fixed action, for an agent that has none to give."""
    space.seed(0)
    return int(space.start) if isinstance(space, spaces.Discrete) else space.sample()


def _has_several_agents(env: gymnasium.Env) -> bool:
    seen, done = env.observation_space, env.action_space
    if not (isinstance(seen, spaces.Tuple) and isinstance(done, spaces.Tuple)):
        return False
    if len(seen) != len(done):
        return False
    if any(hasattr(env.unwrapped, name) for name in ("n_agents", "num_agents")):
        return True
    if any(isinstance(getattr(x, "reward_space", None), spaces.Box) for x in layers_of(env)):
        return False  # That is how an environment with several objectives declares them.
    _, info = env.reset(seed=0)
    action = list(map(_idle, done.spaces))
    method = mask_method(env)
    masks = info.get(MASK, method and method())
    if masks is not None and all(isinstance(space, spaces.Discrete) for space in done.spaces):
        masks = _split(masks, done.spaces)
        action = [first + int(np.argmax(masks[agent])) for agent, first in enumerate(action)]
    reward: Any = env.step(tuple(action))[1]
    return _is_list(reward) and len(reward) == len(done)
