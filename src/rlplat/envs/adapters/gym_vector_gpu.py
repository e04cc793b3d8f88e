"""A vector environment of tensors, stepped on the GPU on which the run learns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.game import Misreport
from rlplat.envs.outcomes import SUCCESS_KEYS, info_at
from rlplat.spec import MASK, EnvSpec


class GpuVectorGame(BatchedGame):
    """What `GymVectorGame` does, without looking at a flag on the host.

    Args:
        game: The adapter that made the environment, and has not stepped it.
        device: The environment's.
        mode: How it resets.
        keys: Those of `info` that are read.
        masks: Its `action_masks` method, if it has one.
    """

    independent = False

    def __init__(
        self,
        game: Any,
        device: torch.device,
        mode: AutoresetMode,
        keys: Sequence[str],
        masks: Callable[[], Any] | None,
    ) -> None:
        super().__init__(game.cfg, game.purpose, game.size, game.seed)
        self.env, self.device, self._mode, self._masks = game.env, device, mode, masks
        self._keys = (*keys, *SUCCESS_KEYS)
        self._latest: Batch | None = None
        self._ended = torch.zeros(self.size, dtype=torch.bool, device=device)

    def describe(self) -> EnvSpec:
        raise NotImplementedError("The adapter on the host describes it.")

    def reset(self, which: Tensor, seeds: Tensor) -> Batch:
        if self._latest is None:
            obs, info = self.env.reset(seed=int(seeds[0]))
        elif self._mode == AutoresetMode.DISABLED:
            obs, info = self.env.reset(options={"reset_mask": which})
        else:
            return self._latest
        self._latest = Batch(obs, info=self._plain(info))
        return self._latest

    def step(self, which: Tensor, actions: Any) -> Batch:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ended, told = torch.logical_or(terminated, truncated).reshape(self.size), self._plain(info)
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._latest = Batch(obs, info=told, started=ended if same_step else self._ended)
        self._ended = ended
        if same_step:
            obs, told = self._last(obs, told, info, ended, truncated)
        return Batch(obs, reward, terminated, truncated, told)

    def _last(
        self, obs: Any, told: dict[str, Any], info: Any, ended: Tensor, truncated: Tensor
    ) -> tuple[Any, dict[str, Any]]:
        """With the last observation and info of each episode that ended, for the next's first."""
        final_obs = info.get("final_obs", info.get("final_observation"))
        if final_obs is None and truncated.any():
            raise Misreport.by("step", "it resets in the same step, and info has no final_obs")
        last = {
            key: x for key in self._keys if (x := info_at(info.get("final_info"), key)) is not None
        }
        if MASK in told:  # That is the next episode's.
            last.setdefault(MASK, torch.ones_like(told[MASK]))
        for key, values in last.items():
            last[key] = _with_rows(
                told.get(key, torch.full_like(values * 1.0, torch.nan)), values, ended
            )
        return obs if final_obs is None else _with_rows(obs, final_obs, ended), told | last

    def _plain(self, info: Any) -> dict[str, Any]:
        plain = {key: x for key in self._keys if (x := info_at(info, key)) is not None}
        return plain | ({MASK: self._masks()} if self._masks else {})

    def close(self) -> None:
        self.env.close()


def _with_rows(batch: Any, others: Any, which: Tensor) -> Any:
    if isinstance(batch, Mapping):
        return {key: _with_rows(part, others[key], which) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_with_rows(*pair, which) for pair in zip(batch, others, strict=True))
    return others.where(which.reshape(-1, *[1] * (batch.ndim - 1)), batch)
