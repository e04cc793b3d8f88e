"""Gymnasium environments: one agent, or several in tuple spaces with a reward for each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration

from rlplat.config import LibraryConfig
from rlplat.envs.game import ByAgent, Game, Outcome, Purpose
from rlplat.envs.spaces import MASK, describe_spaces, has_mask, state_size_of, with_teams
from rlplat.errors import Refusal, suggest
from rlplat.imports import load_module
from rlplat.spec import EnvSpec

SOLO = "agent"


class SoloGame(Game):
    """A Gymnasium environment with one agent. A subclass only has to construct it."""

    def __init__(self, env: gymnasium.Env, channels: str = "auto") -> None:
        self.env, self._channels = env, channels
        self._masks = getattr(env.unwrapped, "action_masks", None)

    def describe(self) -> EnvSpec:
        outcome = self.reset(0)
        return describe_spaces(
            {SOLO: (self.env.observation_space, self.env.action_space)},
            masked=has_mask(outcome.obs, outcome.info),
            channels=self._channels,
        )

    def reset(self, seed: int) -> Outcome:
        obs, info = self.env.reset(seed=seed)
        return Outcome((SOLO,), {SOLO: obs}, self._told(info))

    def step(self, actions: ByAgent) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(actions[SOLO])
        acting = () if terminated or truncated else (SOLO,)
        return Outcome(
            acting, {SOLO: obs}, self._told(info), {SOLO: reward}, {SOLO: not terminated}
        )

    def _told(self, info: dict[str, Any]) -> ByAgent:
        return {SOLO: {**info, MASK: self._masks()} if callable(self._masks) else info}

    def state(self) -> np.ndarray:
        return np.asarray(self.env.unwrapped.state())  # type: ignore[attr-defined]

    def render(self) -> np.ndarray | None:
        picture = self.env.render()
        return picture if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.env.close()


class GymGame(SoloGame):
    """Whatever `env.id` names."""

    @classmethod
    def maker(cls, cfg: LibraryConfig) -> Callable[..., Game]:
        # Workers get the registration itself, so one made in a script or notebook reaches them.
        registration = _find(cfg.id)
        env = _make(cfg, registration, "train")
        try:
            several = _has_several_agents(env)
        finally:
            env.close()
        game: Callable[..., Game] = TupleGame if several else cls
        return functools.partial(game, cfg, registration)

    def __init__(self, cfg: LibraryConfig, registration: Registration, purpose: Purpose) -> None:
        super().__init__(_make(cfg, registration, purpose), cfg.channels)
        self.cfg = cfg

    def describe(self) -> EnvSpec:
        return with_teams(super().describe(), self.cfg, state_size_of(self.env.unwrapped))


class TupleGame(GymGame):
    """Agent `i` has entry `i` of the observations, actions, rewards and masks."""

    def __init__(self, cfg: LibraryConfig, registration: Registration, purpose: Purpose) -> None:
        super().__init__(cfg, registration, purpose)
        seen, done = self.env.observation_space, self.env.action_space
        assert isinstance(seen, spaces.Tuple) and isinstance(done, spaces.Tuple)
        self._spaces = dict(enumerate(zip(seen.spaces, done.spaces, strict=True)))
        self._everyone = tuple(self._spaces)
        self._actions = [_idle(space) for space in done.spaces]

    def describe(self) -> EnvSpec:
        outcome = self.reset(0)
        spec = describe_spaces(
            dict(self._spaces.items()),
            masked=has_mask(outcome.obs, outcome.info),
            multi_agent=True,
            channels=self.cfg.channels,
            agent_id=self.cfg.agent_id,
        )
        return with_teams(spec, self.cfg, state_size_of(self.env.unwrapped))

    def reset(self, seed: int) -> Outcome:
        obs, info = self.env.reset(seed=seed)
        return Outcome(self._everyone, dict(enumerate(obs)), self._told(info))

    def step(self, actions: ByAgent) -> Outcome:
        everyone = self._everyone
        joint = tuple(actions.get(agent, self._actions[agent]) for agent in everyone)
        obs, reward, terminated, truncated, info = self.env.step(joint)
        ended, cut = self._each(terminated), self._each(truncated)
        acting = tuple(a for a in everyone if a in actions and not (ended[a] or cut[a]))
        survived: ByAgent = {agent: not ended[agent] for agent in everyone}
        return Outcome(acting, dict(enumerate(obs)), self._told(info), self._each(reward), survived)

    def _each(self, value: Any) -> ByAgent:
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            return dict(enumerate(value))
        return dict.fromkeys(self._everyone, value)

    def _told(self, info: dict[str, Any]) -> ByAgent:
        if MASK in info:
            return {agent: {**info, MASK: info[MASK][agent]} for agent in self._everyone}
        return dict.fromkeys(self._everyone, info)


def _find(name: str) -> Registration:
    module, _, name = name.rpartition(":")
    if module or name.startswith("ALE/"):
        load_module(module or "ale_py", "env.id")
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
    _, info = env.reset(seed=0)
    action = list(map(_idle, done.spaces))
    if MASK in info and all(isinstance(space, spaces.Discrete) for space in done.spaces):
        action = [a + int(np.argmax(mask)) for a, mask in zip(action, info[MASK], strict=False)]
    return np.ndim(env.step(tuple(action))[1]) > 0  # type: ignore[arg-type]
