"""PettingZoo's environments, parallel or turn-based."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

from rlplat.config import LibraryConfig
from rlplat.envs.adapters.aec import Turns, takes_turns
from rlplat.envs.adapters.factories import Factory, find_factory, is_factory, lending
from rlplat.envs.adapters.registrations import Registered, import_task
from rlplat.envs.adapters.wrapped import WrappedGame
from rlplat.envs.game import ByAgent, Game, Misreport, Outcome, Purpose
from rlplat.envs.layers import mask_method
from rlplat.envs.spaces import MASK, describe_spaces, has_mask, with_state, with_teams
from rlplat.errors import Refusal, suggest
from rlplat.spec import EnvSpec

REGISTRIES = {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}
CONSTRUCTORS = ("parallel_env", "env", "raw_env")
"""In order of preference, as the registries are."""


class PettingZooGame(WrappedGame):
    """`env.id` is a module that has one of `CONSTRUCTORS`, or an id in PettingZoo's registry."""

    _turns: Turns | None = None
    """The episode in play, if the environment is turn-based."""

    @classmethod
    def maker(cls, cfg: LibraryConfig) -> Callable[..., Game]:
        if is_factory(cfg.id):
            return functools.partial(_of_factory, cls, cfg, find_factory(cfg.id))
        if not _is_registry_id(cfg.id):
            return super().maker(cfg)
        kind, entry = _look_up(cfg.id)
        return Registered(functools.partial(_of_entry, cls, kind), cfg, entry, _find)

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
        if self._turns is None:
            return with_teams(spec, self.cfg)
        rivals = self.cfg.teams == "one" and not self.cfg.shared_reward
        cfg = dataclasses.replace(self.cfg, teams="alone") if rivals else self.cfg
        return dataclasses.replace(with_teams(spec, cfg), turn_based=True)

    def describe_state(self, spec: EnvSpec) -> EnvSpec:
        return spec if spec.turn_based else with_state(spec, self.env)

    def ignore_masks(self) -> None:
        self._masks = None

    def reset(self, seed: int) -> Outcome:
        if takes_turns(self.env):
            self._turns = Turns(self.env, seed)
            return self._next_turn(self._turns)
        report = self.env.reset(seed=seed)
        try:
            obs, info = report
        except (TypeError, ValueError) as error:
            raise Misreport.by("reset", "it should be the observations and the infos") from error
        return Outcome(list(self.env.agents), obs, self._told(info))

    def step(self, actions: ByAgent) -> Outcome:
        if self._turns is not None:
            self._turns.move(*actions.values())
            return self._next_turn(self._turns)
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

    def _next_turn(self, turns: Turns) -> Outcome:
        """With what `action_masks(agent)` gives, or `action_masks()` for the one to move."""
        outcome = turns.next_turn()
        if self._masks is None or not outcome.acting:
            return outcome
        (agent,) = outcome.acting
        mask = self._masks(agent) if self._masks_by_agent else self._masks()
        if isinstance(mask, Mapping):
            mask = mask.get(agent, mask)
        told = {**(outcome.info[agent] or {}), MASK: mask}
        return outcome._replace(info={**outcome.info, agent: told})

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


def _of_entry(
    game: Any, kind: str, cfg: LibraryConfig, entry: pettingzoo.EnvSpec, purpose: Purpose
) -> Any:
    REGISTRIES[kind][entry.id] = entry  # A worker lacks what a script has registered.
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
        return functools.partial(pettingzoo.make, *_look_up(name))
    module = import_task(name)
    found = [make for each in CONSTRUCTORS if callable(make := getattr(module, each, None))]
    if not found:
        raise Refusal(
            f"{name} has no parallel_env(), env() or raw_env().\n"
            "Add one that returns the environment, or choose another module."
        )
    return functools.partial(_first_usable, *found[:2]) if found[1:] else found[0]


def _first_usable(preferred: Factory, other: Factory, /, **kwargs: Any) -> Any:
    """PettingZoo's template defines `parallel_env` even for a game that cannot be converted."""
    try:
        return preferred(**kwargs)
    except AssertionError as error:
        if "is_parallelizable" not in str(error):
            raise
    except NotImplementedError:
        pass
    return other(**kwargs)


def _look_up(name: str) -> tuple[Any, pettingzoo.EnvSpec]:
    """The kind of registry that has this id, and its entry there."""
    module, _, name = name.rpartition(":")
    if module or name.startswith("mpe/"):
        import_task(module or "mpe2")
    kind: Any
    for kind in REGISTRIES:
        with contextlib.suppress(PettingZooRegistryError):
            return kind, pettingzoo.spec(kind, name)
    known = {key for registry in REGISTRIES.values() for key in registry}
    raise Refusal(
        f"PettingZoo has no environment {name}. {suggest(name, known)}\n"
        "For one that a module of yours registers, write env.id=module:Name-v0."
    )


def _find(name: str) -> pettingzoo.EnvSpec:
    return _look_up(name)[1]
