"""VMAS (Bettini et al. 2022): teams of robots in a plane, simulated in PyTorch."""

from __future__ import annotations

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlplat.config import EnvConfig
from rlplat.config.types import PositiveCount
from rlplat.envs.adapters.drawing import draw_bodies
from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.game import Purpose
from rlplat.envs.spaces import describe_spaces, with_teams
from rlplat.errors import Refusal, suggest
from rlplat.spec import EnvSpec
from rlplat.system.imports import load_extra


@dataclass(kw_only=True)
class VmasConfig(EnvConfig):
    scenario: str
    max_steps: PositiveCount
    continuous_actions: bool
    kwargs: dict[str, Any] = field(default_factory=dict)
    teams: Literal["one", "by_name", "alone"] = "one"
    shared_reward: bool = False
    agent_id: bool = True


@functools.cache
def _vmas() -> Any:
    with contextlib.redirect_stderr(io.StringIO()):  # It imports Gym, which prints a notice.
        return load_extra("vmas", "vmas")


@contextlib.contextmanager
def _gpus_kept() -> Iterator[None]:
    """VMAS seeds every generator, and puts back only the CPU's."""
    with torch.random.fork_rng(
        [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    ):
        yield


class VmasGame(BatchedGame):
    """VMAS resets one environment at a time, so on a GPU each step waits for it."""

    device, gpu = torch.device("cpu"), "any"

    def __init__(self, cfg: VmasConfig, purpose: Purpose, size: int, seed: int) -> None:
        super().__init__(cfg, purpose, size, seed)
        vmas = _vmas()
        known = sorted({*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios})
        if cfg.scenario not in known:
            raise Refusal(f"VMAS has no scenario {cfg.scenario}. {suggest(cfg.scenario, known)}")
        self.to(self.device)

    def to(self, device: torch.device) -> BatchedGame:
        cfg, self.device = self.cfg, device
        with _gpus_kept(), _unused_kwargs_refused():
            self.env = _vmas().make_env(
                cfg.scenario,
                self.size,
                device,
                cfg.continuous_actions,
                max_steps=cfg.max_steps,
                seed=0,
                clamp_actions=True,
                terminated_truncated=True,
                **cfg.kwargs,
            )
        return self

    def describe(self) -> EnvSpec:
        env = self.env
        pairs = zip(map(_space, env.observation_space), map(_space, env.action_space), strict=True)
        by_agent = dict(zip((agent.name for agent in env.agents), pairs, strict=True))
        if any(pair != next(iter(by_agent.values())) for pair in by_agent.values()):
            raise Refusal(
                f"The agents of {self.cfg.scenario} differ in their observations or actions, and "
                "env=vmas needs them alike.\nChoose another scenario."
            )
        spec = describe_spaces(by_agent, masked=False, multi_agent=True, agent_id=self.cfg.agent_id)
        return with_teams(spec, self.cfg)

    def reset(self, which: Tensor, seeds: Tensor) -> Batch:
        rows = which.nonzero()[:, 0]
        with _gpus_kept():
            for row, seed in zip(rows.tolist(), seeds[rows].tolist(), strict=True):
                self.env.seed(seed)
                self.env.reset_at(row, return_observations=False)
        (obs,) = self.env.get_from_scenario(True, False, False, False)
        return Batch(_stacked(obs))

    def step(self, which: Tensor, actions: Tensor) -> Batch:
        obs, rewards, terminated, truncated, infos = self.env.step(list(actions.unbind(1)))
        wanted = {*self.cfg.log_info, *self.cfg.keep_info}
        shared = [key for key in wanted if all(key in each for each in infos)]
        info = {key: _stacked([each[key] for each in infos]) for key in shared}
        return Batch(_stacked(obs), _stacked(rewards), terminated, truncated, info)

    def render(self) -> np.ndarray:
        world = self.env.world
        bodies = [
            (x.state.pos[0].tolist(), x.state.rot[0].item(), _extent(x.shape), tuple(x.color))
            for x in world.entities
        ]
        return draw_bodies(bodies, max(world.x_semidim or 1.0, world.y_semidim or 1.0))


@contextlib.contextmanager
def _unused_kwargs_refused() -> Iterator[None]:
    """A scenario only warns of an argument that it does not know."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Scenario kwargs")
        try:
            yield
        except UserWarning as warning:
            raise Refusal(f"{str(warning).partition('. ')[0]}.\nCheck env.kwargs.") from None


def _space(space: Any) -> spaces.Space:
    """Gymnasium's, from Gym's."""
    if hasattr(space, "spaces"):
        return spaces.Dict({key: _space(part) for key, part in space.spaces.items()})
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    return spaces.Discrete(space.n) if hasattr(space, "n") else spaces.Box(space.low, space.high)


def _stacked(by_agent: list[Any]) -> Any:
    if isinstance(by_agent[0], Mapping):
        return {key: _stacked([each[key] for each in by_agent]) for key in by_agent[0]}
    return torch.stack(by_agent, 1)


def _extent(shape: Any) -> tuple[float, ...]:
    """A radius; or a length and a width."""
    if hasattr(shape, "radius"):
        return (shape.radius,)
    return shape.length, shape.width if type(shape).__name__ == "Box" else 0.01
