"""IMPALA's actor: fills slots in the arena, with the newest weights that the learner published."""

from __future__ import annotations

import time

import torch

from rlplat.data.actor import row_layout
from rlplat.networks.network import Network
from rlplat.spec import Arrays, Layout, prefixed, under
from rlplat.tally import Tally
from rlplat.workers.rollout_worker import Assignment, RolloutWorker, tensor_layout


class SharedWeights:
    """One writer, many readers, and no lock that a killed process could keep.

    The stamp is odd during a write. A reader tries again unless it saw one even stamp throughout.
    """

    def __init__(self, network: Network, arrays: Arrays) -> None:
        self._stamp, self._version = arrays["stamp"], arrays["version"]
        self._own = list(network.state_dict().values())
        self._shared = [torch.from_numpy(array) for array in under("weights", arrays).values()]
        self._seen, self._seen_version = -1, 0

    @staticmethod
    def layout(network: Network) -> Layout:
        counters: Layout = dict.fromkeys(("stamp", "version"), ((), "int64"))
        return counters | prefixed("weights", tensor_layout(network.state_dict()))

    def publish(self, version: int) -> None:
        self._stamp += 1
        for shared, own in zip(self._shared, self._own, strict=True):
            shared.copy_(own)
        self._version[...] = version
        self._stamp += 1

    def fetch(self) -> int:
        """Returns the version now held."""
        while (stamp := int(self._stamp)) != self._seen:
            if stamp % 2:
                time.sleep(0.001)
                continue
            torch._foreach_copy_(self._own, self._shared)
            self._seen, self._seen_version = stamp, int(self._version)
        return self._seen_version


def slots_layout(network: Network, steps: int, copies: int) -> Layout:
    return row_layout(network, steps + 1, copies, log_prob=True)


class ImpalaActor(RolloutWorker):
    def __init__(self, job: Assignment, arrays: Arrays) -> None:
        super().__init__(job, log_prob=True)
        self._weights = SharedWeights(self.loss.network, arrays)
        self._slots = under(f"slots{job.worker}", arrays)

    def fill(self, step: int = 0) -> tuple[int, Tally]:
        """One unroll of each of this actor's copies. Returns the version of the weights."""
        self.catch_up(step)
        version = self._weights.fetch()
        self.collector.unroll(self._slots)
        return version, self.tally.take()
