"""The worker of A3C and asynchronous Q-learning: it plays, and updates shared weights itself."""

from __future__ import annotations

import time

import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.learner import Learner, optimiser_layout
from rlplat.config import AsyncQConfig
from rlplat.data.actor import CPU, row_layout
from rlplat.data.batches import Groups, as_trajectory, by_team
from rlplat.spec import Arrays, Layout, allocate, prefixed, under
from rlplat.tally import Tally
from rlplat.workers.rollout_worker import Assignment, RolloutWorker, tensor_layout


def _untrained(loss: Algorithm) -> dict[str, Tensor]:
    """Buffers, and the weights of a target network."""
    everything = loss.state_dict(keep_vars=True)
    return {name: tensor for name, tensor in everything.items() if not tensor.requires_grad}


def hogwild_layout(loss: Algorithm) -> Layout:
    untrained = prefixed("untrained", tensor_layout(_untrained(loss)))
    return prefixed("optimiser", optimiser_layout(loss)) | untrained


def share(optimiser: Learner, arrays: Arrays, owner: bool) -> None:
    """Point an optimiser and its loss at shared memory, which the `owner` fills first.

    The owner's network then is the shared one. A worker's stays a local copy, so no other
    process can change it between its forward and backward passes.
    """
    for name, array in under("optimiser", arrays).items():
        shared = torch.from_numpy(array)
        optimiser.state[name] = shared.copy_(optimiser.state[name]) if owner else shared
    if owner:
        optimiser.move_weights_to(optimiser.state["weights"])
    for name, tensor in _untrained(optimiser.loss).items():
        shared = torch.from_numpy(arrays[f"untrained/{name}"])
        tensor.data = shared.copy_(tensor) if owner else shared


def final_epsilon(cfg: AsyncQConfig, worker: int, workers: int) -> float:
    """From `epsilon_end` at the first worker to `epsilon_end_max` at the last, in equal ratios."""
    if worker == 0:
        return cfg.epsilon_end
    position = worker / (workers - 1)
    return float(max(cfg.epsilon_end, 1e-3) ** (1 - position) * cfg.epsilon_end_max**position)


class HogwildWorker(RolloutWorker):
    def __init__(self, job: Assignment, arrays: Arrays) -> None:
        super().__init__(job)
        self._worker = job.worker
        self._optimiser = Learner(self.loss, self.cfg, self.tally)
        share(self._optimiser, arrays, owner=False)
        self._teams = Groups.of(job.source.spec, teams=True)
        length = self.cfg.agent.unroll_length + 1
        self._rows = allocate(row_layout(self.loss.network, length, self.copies))

    def work(self, step: int, steps: int, updates: int, seconds: float) -> Tally:
        """Play and learn until one of the quotas is spent. `step` is the run's, for schedules."""
        agent, optimiser, tally = self.cfg.agent, self._optimiser, self.tally
        if isinstance(agent, AsyncQConfig):
            end = final_epsilon(agent, self._worker, self.cfg.hardware.workers)
            self.collector.actor.epsilon = agent.epsilon_at(step, end)
        deadline = time.monotonic() + seconds
        while True:
            optimiser.weights.copy_(optimiser.state["weights"])
            self.collector.unroll(self._rows)
            if self._rows["valid"][:-1].any():
                rows = by_team(self._rows, self._teams) if self.loss.uses_state else self._rows
                optimiser.update(as_trajectory(rows, CPU), step)
            spent = tally.steps >= steps or tally.updates >= updates or time.monotonic() > deadline
            if spent or tally.events:
                return tally.take()
