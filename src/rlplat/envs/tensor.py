"""Simulators that are written as pure PyTorch functions: `env=tensor`."""

from __future__ import annotations

from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor

from rlplat.system.seeding import scrambled

State = Any
"""A tensor, or a dict of them. Each starts with the axis B of environments."""


class Random:
    """Random numbers that depend only on each episode's seed and step, on any device."""

    def __init__(self, seeds: Tensor, ages: Tensor) -> None:
        self._seeds, self._ages, self._drawn = seeds, ages, 0

    def uniform(self, size: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """`[B, size]`. Each call gives new ones."""
        counts = torch.arange(self._drawn, self._drawn + size, device=self._seeds.device)
        self._drawn += size
        keys = scrambled(scrambled(self._seeds) + self._ages)
        bits = scrambled(keys[:, None] + scrambled(counts + 1)) >> 9  # as many as float32 holds
        return low + (high - low) * (bits + 0.5) / 2**23

    def normal(self, size: int) -> Tensor:
        """`[B, size]`, with mean 0 and deviation 1."""
        return 2**0.5 * self.uniform(size, -1.0, 1.0).erfinv()


class Transition(NamedTuple):
    state: State
    reward: Tensor
    """`[B]`."""
    terminated: Tensor
    """`[B]`. A time limit is not a termination: set `max_steps` for that."""
    info: dict[str, Tensor] | None = None
    """`is_success`, and the keys of `env.log_info` and `env.keep_info`."""


class TensorTask:
    """The base of what `env.id` names. It has one agent, and is constructed with `env.kwargs`.

    Its methods work on B environments at once, on the device of their arguments. They change no
    tensor in place, and keep nothing in the task.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_steps: int | None = None
    """The time limit of an episode."""

    def reset(self, random: Random) -> State:
        """The first state of an episode."""
        raise NotImplementedError

    def step(self, state: State, action: Any, random: Random) -> Transition:
        """`action` is `[B, …]`, in the units of `action_space`."""
        raise NotImplementedError

    def observe(self, state: State) -> Any:
        """`[B, …]`, nested as `observation_space` is. By default, the state itself."""
        return state

    def render(self, state: State) -> np.ndarray | None:
        """An RGB picture `[H, W, 3]` of the first environment."""
        return None
