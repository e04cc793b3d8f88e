"""The worker of A3C and asynchronous Q-learning: it plays, and updates shared weights itself."""

from __future__ import annotations

import time

import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm
from rlplat.errors import Refusal
from rlplat.experience.batches import Groups, as_trajectory, by_team
from rlplat.experience.players import row_layout
from rlplat.experience.workers.rollout_worker import Assignment, RolloutWorker
from rlplat.experience.workers.shared_weights import tensor_layout
from rlplat.learning.groups import trained
from rlplat.learning.learner import Learner
from rlplat.spec import Arrays, Layout, Trajectory, allocate, prefixed
from rlplat.system.devices.transfers import CPU
from rlplat.tally import Tally


def _untrained(algorithm: Algorithm) -> dict[str, Tensor]:
    """Buffers, and the weights of a target network."""
    everything = algorithm.state_dict(keep_vars=True)
    return {name: tensor for name, tensor in everything.items() if not tensor.requires_grad}


def hogwild_layout(algorithm: Algorithm) -> Layout:
    """What is shared under Adam. It serves the memory plan, which has no optimiser to ask."""
    size = sum(parameter.numel() for parameter in trained(algorithm))
    flat = dict.fromkeys(("weights", "mean", "variance"), ((size,), "float32"))
    untrained = prefixed("untrained", tensor_layout(_untrained(algorithm)))
    return prefixed("optimiser", {**flat, "step": ((), "float32")}) | untrained


def shared_tensors(learner: Learner) -> dict[str, Tensor]:
    for key in learner.stateful():
        if not key.startswith("group/"):
            raise Refusal(
                f"Hogwild workers cannot share the optimiser {key.partition('/')[2].strip('.')}, "
                "which the algorithm steps by itself.\nDeclare it in weight_groups instead."
            )
    _make_state(learner)
    untrained = prefixed("untrained", _untrained(learner.algorithm))
    return prefixed("optimiser", learner.state) | untrained


def _make_state(learner: Learner) -> None:
    """PyTorch's optimisers make their state at their first step, so take one that is all zeros."""
    weights = learner.weights.clone()
    for group in learner.groups.values():
        if not group.own.state:
            learner.weights.zero_()
            group.step()
            for state in group.own.state.values():
                if "step" in state:
                    state["step"] *= 0
    learner.weights.copy_(weights)


def share(learner: Learner, arrays: Arrays, owner: bool) -> None:
    """Point a learner and its algorithm at shared memory, which the `owner` fills first.

    The owner's network then is the shared one. A worker's stays a local copy, so no other
    process can change it between its forward and backward passes.
    """
    for name, tensor in shared_tensors(learner).items():
        shared = torch.from_numpy(arrays[name])
        if name == "optimiser/weights":
            (learner.move_weights_to if owner else learner.step_instead)(shared)
        else:
            tensor.data = shared.copy_(tensor) if owner else shared


def batch_of(algorithm: Algorithm, rows: Arrays) -> Trajectory:
    if algorithm.uses_state:
        rows = by_team(rows, Groups.of(algorithm.spec, teams=True))
    return as_trajectory(rows, CPU)


class HogwildWorker(RolloutWorker):
    def __init__(self, job: Assignment, arrays: Arrays) -> None:
        super().__init__(job, arrays)
        self._learner = Learner(self.algorithm, self.cfg, self.tally)
        share(self._learner, arrays, owner=False)
        if job.compiles:
            self._learner.compile(required=self.cfg.hardware.compile is True)
        self._shared = self._learner.state["weights"]
        length = self.cfg.agent.unroll_length + 1
        self._rows = allocate(row_layout(self.algorithm, length, self.num_envs))

    def work(
        self, step: int, steps: int, updates: int, seconds: float, trainable: list[bool]
    ) -> Tally:
        """Play and learn until one of the quotas is spent. `step` is the run's, for schedules.

        `trainable` has the flag of each weight in the main process, where callbacks freeze them.
        """
        for weight, flag in zip(self.algorithm.parameters(), trainable, strict=True):
            weight.requires_grad_(flag)
        learner, tally = self._learner, self.tally
        self.catch_up(step)
        deadline = time.monotonic() + seconds
        while True:
            learner.weights.copy_(self._shared)
            self.collector.unroll(self._rows)
            if self._rows["valid"][:-1].any():
                batch = batch_of(self.algorithm, self._rows)
                learner.update(batch, step)
                self.algorithm.observe(batch)
            spent = tally.steps >= steps or tally.updates >= updates or time.monotonic() > deadline
            if spent or tally.events:
                return tally.take()
