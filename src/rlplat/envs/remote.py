"""Environments stepped by worker processes, through one step buffer in shared memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rlplat.config import Config
from rlplat.envs.game import Purpose
from rlplat.envs.source import EnvSource
from rlplat.envs.vector import VectorEnv, buffer_layout
from rlplat.spec import Arrays
from rlplat.system.processes.pool import LOST, ProcessPool, shares
from rlplat.tally import Tally

REPLAY_PATIENCE = 100
"""Restoring replays whole episodes, so it may take this many times longer than a step may."""


def open_envs(
    cfg: Config,
    source: EnvSource,
    purpose: Purpose,
    seed: int,
    num_envs: int,
    tally: Tally,
    device: Any = None,
) -> VectorEnv:
    """Here or in workers. Here, a simulator that can run on `device` keeps its tensors there."""
    if cfg.hardware.workers == 0:
        return source.open_here(purpose, seed, num_envs, device=device)
    return RemoteEnvs(cfg, source, purpose, seed, num_envs, tally)


class _Share:
    """What a worker runs: its own rows of the step buffer."""

    def __init__(
        self,
        source: EnvSource,
        purpose: Purpose,
        seed: int,
        rows: slice,
        first: int,
        arrays: Arrays,
    ) -> None:
        buffer = {name: array[rows] for name, array in arrays.items()}
        self._envs = envs = source.open(purpose, seed, buffer, first + rows.start)
        self.histories, self.restore, self.close = envs.histories, envs.restore, envs.close
        self.start_again = envs.start_again

    def step(self) -> None:
        self._envs.send()
        self._envs.receive()


class RemoteEnvs(VectorEnv):
    def __init__(
        self,
        cfg: Config,
        source: EnvSource,
        purpose: Purpose,
        seed: int,
        num_envs: int,
        tally: Tally,
    ) -> None:
        self.spec = source.spec
        self._shares = shares(num_envs, min(cfg.hardware.workers, num_envs))
        self._pool = ProcessPool(cfg, len(self._shares), buffer_layout(self.spec, num_envs), tally)
        self.buffer = self._pool.arrays
        self.buffer["done"][:] = True
        self._lost: list[int] = []
        self._first = 0
        try:
            self._pool.start(
                lambda worker: functools.partial(
                    _Share, source, purpose, seed, self._shares[worker], self._first
                )
            )
        except BaseException:
            self.close()
            raise

    def send(self) -> None:
        for worker in self._lost:  # replaced between steps: the new worker must start episodes
            self.buffer["done"][self._shares[worker]] = True
        for worker in range(self._pool.size):
            self._pool.send(worker, "step")

    def receive(self) -> Sequence[int]:
        self._gather()
        lost, self._lost = self._lost, []
        return [b for w in set(lost) for b in range(self._shares[w].start, self._shares[w].stop)]

    def start_again(self, first: int) -> None:
        self._first = first
        for worker, rows in enumerate(self._shares):
            self._pool.send(worker, "start_again", first + rows.start)
        self._gather()
        self._clear_buffer()
        self._lost.clear()  # Their replacements are as new as the others.

    def worker_of(self, env: int) -> int:
        return next(worker for worker, rows in enumerate(self._shares) if env < rows.stop)

    def histories(self) -> list[Any]:
        for worker in range(self._pool.size):
            self._pool.send(worker, "histories")
        return self._by_env(self._gather(), None)

    def restore(self, histories: list[Any]) -> list[bool]:
        for worker, rows in enumerate(self._shares):
            self._pool.send(worker, "restore", histories[rows], patience=REPLAY_PATIENCE)
        return self._by_env(self._gather(), False)

    def _gather(self) -> list[Any]:
        answers = self._pool.gather()
        self._lost += [worker for worker, answer in enumerate(answers) if answer is LOST]
        return answers

    def _by_env(self, answers: list[Any], if_lost: Any) -> list[Any]:
        return [
            item
            for rows, answer in zip(self._shares, answers, strict=True)
            for item in ([if_lost] * (rows.stop - rows.start) if answer is LOST else answer)
        ]

    def close(self) -> None:
        self._pool.close()
