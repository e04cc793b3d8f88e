"""SMAX (Rutherford et al. 2023): SMAC's battles without the game, against its built-in enemy."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplat.config import EnvConfig
from rlplat.envs.adapters.drawing import draw_battle
from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.game import Purpose
from rlplat.envs.spaces import MASK, describe_spaces
from rlplat.errors import Refusal, suggest
from rlplat.spec import EnvSpec
from rlplat.system.imports import load_extra


@dataclass(kw_only=True)
class SmaxConfig(EnvConfig):
    map: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    agent_id: bool = True


@contextlib.contextmanager
def _quiet_import() -> Iterator[None]:
    """JaxMARL sets `sys.stdout` and `sys.stderr` back to the originals as it is imported."""
    with contextlib.redirect_stderr(sys.stderr), contextlib.redirect_stdout(io.StringIO()):
        yield


class _Battle:
    """The simulator's functions, for a batch. JAX compiles each once for each size."""

    def __init__(self, name: str, kwargs: dict[str, Any]) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs a GPU too.
        with _quiet_import():
            smax = load_extra("jaxmarl.environments.smax", "smax")
        self._jax = jax = load_extra("jax", "smax")
        maps = smax.smax_env.MAP_NAME_TO_SCENARIO
        if name not in maps:
            raise Refusal(f"SMAX has no map {name}. {suggest(name, maps)}")
        if kwargs.get("action_type", "discrete") != "discrete":
            raise Refusal("env=smax has discrete actions. Leave out env.kwargs.action_type.")
        self.env = smax.HeuristicEnemySMAX(scenario=maps[name], **kwargs)
        self.start = jax.jit(jax.vmap(self._start))
        self.step = jax.jit(jax.vmap(self._step))
        self.merge = jax.jit(jax.vmap(self._either))

    def _either(self, which: Any, new: Any, old: Any) -> Any:
        return self._jax.tree.map(functools.partial(self._jax.numpy.where, which), new, old)

    def _start(self, seed: Any) -> Any:
        key, first = self._jax.random.split(self._jax.random.PRNGKey(seed))
        obs, world = self.env.reset(first)
        return (key, world), self._seen(obs, world)

    def _step(self, carried: Any, actions: Any) -> Any:
        env, (key, now) = self.env, self._jax.random.split(carried[0])
        by_agent = dict(zip(env.agents, actions, strict=True))
        obs, world, reward, done, _ = env.step_env(now, carried[1], by_agent)
        allies, enemies = (
            x.sum() for x in self._jax.numpy.split(world.state.unit_alive, [env.num_allies])
        )
        news = [reward[env.agents[0]], done["__all__"], allies, enemies]
        return (key, world), (*self._seen(obs, world), self._jax.numpy.array(news))

    def _seen(self, obs: Any, world: Any) -> tuple[Any, Any, Any]:
        masks, stack = self.env.get_avail_actions(world), self._jax.numpy.stack
        views, legal = (stack([each[agent] for agent in self.env.agents]) for each in (obs, masks))
        return views, legal, obs["world_state"]


@functools.cache
def _battle(name: str, kwargs: str) -> _Battle:
    return _Battle(name, json.loads(kwargs))


class SmaxGame(BatchedGame):
    """As in SMAC, a dead unit stays in its team to the end, and may only stop."""

    def __init__(self, cfg: SmaxConfig, purpose: Purpose, size: int, seed: int) -> None:
        super().__init__(cfg, purpose, size, seed)
        self._battle = _battle(cfg.map, json.dumps(cfg.kwargs))
        self._carried: Any = None

    def describe(self) -> EnvSpec:
        env, first = (
            self._battle.env,
            self.reset(np.ones(self.size, bool), np.zeros(self.size, int)),
        )
        seen = spaces.Box(-np.inf, np.inf, first.obs.shape[2:])
        done = spaces.Discrete(first.info[MASK].shape[2])
        spec = describe_spaces(
            dict.fromkeys(env.agents, (seen, done)),
            masked=True,
            multi_agent=True,
            agent_id=self.cfg.agent_id,
        )
        size = first.state.shape[1]
        return dataclasses.replace(spec, shared_reward=True, state_size=size, has_winner=True)

    def reset(self, which: np.ndarray, seeds: np.ndarray) -> Batch:
        carried, seen = self._battle.start(seeds.astype(np.int32))
        self._carried = self._battle.merge(which, carried, self._carried or carried)
        obs, mask, state = map(np.asarray, seen)
        return Batch(obs, info={MASK: mask}, state=state)

    def step(self, which: np.ndarray, actions: np.ndarray) -> Batch:
        self._carried, told = self._battle.step(self._carried, actions.astype(np.int32))
        obs, mask, state, news = map(np.asarray, told)
        reward, done, allies, enemies = news.T
        info = {MASK: mask, "is_success": (enemies == 0) & (allies > 0)}
        info |= {"allies_alive": allies, "enemies_alive": enemies}
        return Batch(obs, reward, (allies == 0) | (enemies == 0), done, info, state)

    def render(self) -> np.ndarray:
        env, world = self._battle.env, self._carried[1].state
        kinds = np.asarray(world.unit_types[0])
        health = np.asarray(world.unit_health[0]) / np.asarray(env.unit_type_health)[kinds]
        places = np.asarray(world.unit_positions[0]) / max(env.map_width, env.map_height)
        radii = np.asarray(env.unit_type_radiuses)[kinds] / max(env.map_width, env.map_height)
        return draw_battle(places, radii, health, env.num_allies)
