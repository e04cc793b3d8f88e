"""PettingZoo's parallel environments."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

from rlplat.config import LibraryConfig
from rlplat.envs.factories import Factory, find_factory, is_factory, lending
from rlplat.envs.game import ByAgent, Game, Misreport, Outcome, Purpose
from rlplat.envs.layers import layers_of, mask_method
from rlplat.envs.registrations import Registered, import_task
from rlplat.envs.spaces import MASK, describe_spaces, has_mask, with_state, with_teams
from rlplat.errors import Refusal, suggest
from rlplat.spec import EnvSpec

NO_TURNS = "rlplat trains agents that act at the same time, not turn-based games."


class PettingZooGame(Game):
    """`env.id` is a module that has `parallel_env()`, or an id in PettingZoo's registry."""

    @classmethod
    def maker(cls, cfg: LibraryConfig) -> Callable[..., Game]:
        if is_factory(cfg.id):
            return functools.partial(_of_factory, cls, cfg, find_factory(cfg.id))
        if not _is_registry_id(cfg.id):
            return super().maker(cfg)
        return Registered(functools.partial(_of_entry, cls), cfg, _find(cfg.id), _find)

    def __init__(self, cfg: LibraryConfig, purpose: Purpose) -> None:
        kwargs = cfg.kwargs | ({"render_mode": "rgb_array"} if purpose == "video" else {})
        self.cfg, self.env = cfg, _constructor(cfg.id)(**kwargs)
        self._masks = mask_method(self.env)

    def wrap(self, wrapper: Callable[[Any], Any]) -> None:
        self.env = wrapper(self.env)
        self._masks = mask_method(self.env)

    def describe(self) -> EnvSpec:
        env, outcome = self.env, self.reset(0)
        if not hasattr(env, "possible_agents"):
            raise Refusal(f"{self.cfg.id} needs possible_agents: a list of all that may ever join.")
        spec = describe_spaces(
            {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents},
            masked=has_mask(outcome.obs, outcome.info),
            multi_agent=True,
            channels=self.cfg.channels,
            agent_id=self.cfg.agent_id,
        )
        return with_teams(spec, self.cfg)

    def describe_state(self, spec: EnvSpec) -> EnvSpec:
        # Wrappers all have a `state` method, even around a game whose `state` is plain data.
        if not callable(getattr(layers_of(self.env)[-1], "state", self.state)):
            return spec
        return with_state(spec, self.env)

    def reset(self, seed: int) -> Outcome:
        report = self.env.reset(seed=seed)
        try:
            obs, info = report
        except (TypeError, ValueError) as error:
            raise Misreport.by("reset", "it should be the observations and the infos") from error
        return Outcome(list(self.env.agents), obs, self._told(info))

    def step(self, actions: ByAgent) -> Outcome:
        report = self.env.step(actions)
        try:
            obs, reward, ended, cut, info = report
            # Some environments list an agent until the step after its last.
            acting = [a for a in self.env.agents if not (ended.get(a) or cut.get(a))]
            truncated = {a: cut[a] and not ended.get(a) for a in cut}
        except (AttributeError, TypeError, ValueError) as error:
            raise Misreport.by(
                "step",
                "it should be five dicts by agent, with one flag each for terminated and truncated",
            ) from error
        return Outcome(acting, obs, self._told(info), reward, truncated)

    def _told(self, info: ByAgent) -> ByAgent:
        """With what `action_masks(agent)` gives, or `action_masks()` for all of them at once."""
        if self._masks is None or not self.env.agents:
            return info
        masks: Any
        if self._masks_by_agent:
            masks = {agent: self._masks(agent) for agent in self.env.agents}
        elif not isinstance(masks := self._masks(), Mapping):
            everyone = self.env.possible_agents
            listed = everyone if len(masks) == len(everyone) else self.env.agents
            if len(masks) != len(listed):
                problem = f"it has {len(masks)} entries, and should have a mask for each agent"
                raise Misreport.by("action_masks", problem)
            masks = dict(zip(listed, masks, strict=True))
        return {**info, **{a: {**info.get(a, {}), MASK: mask} for a, mask in masks.items()}}

    @functools.cached_property
    def _masks_by_agent(self) -> bool:
        assert self._masks is not None
        taken = inspect.signature(self._masks).parameters.values()
        return any(x.default is x.empty and x.kind < x.VAR_POSITIONAL for x in taken)

    def state(self) -> np.ndarray:
        return np.asarray(self.env.state())

    def render(self) -> np.ndarray | None:
        picture = self.env.render()
        return picture if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.env.close()


def _of_entry(game: Any, cfg: LibraryConfig, entry: pettingzoo.EnvSpec, purpose: Purpose) -> Any:
    pettingzoo.parallel_registry[entry.id] = entry  # A worker lacks what a script has registered.
    return game(cfg, purpose)


def _of_factory(game: Any, cfg: LibraryConfig, factory: Factory, purpose: Purpose) -> Any:
    with lending(cfg.id, factory):
        return game(cfg, purpose)


def _is_registry_id(name: str) -> bool:
    return not name.endswith(".py") and bool(re.search(r"[/:]|-v\d+$", name))


def _constructor(name: str) -> Callable[..., Any]:
    if is_factory(name):
        return find_factory(name)
    if _is_registry_id(name):
        return functools.partial(pettingzoo.make, "parallel", _find(name))
    module = import_task(name)
    if not hasattr(module, "parallel_env"):
        turn_based = hasattr(module, "env") or hasattr(module, "raw_env")
        raise Refusal(
            f"{name} has no parallel_env(){', so it is turn-based' if turn_based else ''}.\n"
            f"{NO_TURNS} Choose a module that has parallel_env()."
        )
    make: Callable[..., Any] = module.parallel_env
    return make


def _find(name: str) -> pettingzoo.EnvSpec:
    module, _, name = name.rpartition(":")
    if module or name.startswith("mpe/"):
        import_task(module or "mpe2")
    try:
        return pettingzoo.spec("parallel", name)
    except PettingZooRegistryError:
        pass
    try:
        pettingzoo.spec("aec", name)
    except PettingZooRegistryError:
        raise Refusal(
            f"PettingZoo has no environment {name}. {suggest(name, pettingzoo.parallel_registry)}\n"
            "For one that a module of yours registers, write env.id=module:Name-v0."
        ) from None
    raise Refusal(f"{name} is turn-based.\n{NO_TURNS} Choose one with a parallel interface.")
