"""IMPALA's actor: fills slots in the arena, with the newest weights that the learner published."""

from __future__ import annotations

from rlplat.experience.actor import row_layout
from rlplat.experience.workers.rollout_worker import Assignment, RolloutWorker
from rlplat.experience.workers.shared_weights import SharedWeights
from rlplat.networks.network import Network
from rlplat.spec import Arrays, Layout, under
from rlplat.tally import Tally


def slots_layout(network: Network, steps: int, copies: int) -> Layout:
    return row_layout(network, steps + 1, copies, log_prob=True)


class ImpalaActor(RolloutWorker):
    def __init__(self, job: Assignment, arrays: Arrays) -> None:
        super().__init__(job, log_prob=True, arrays=arrays)
        self._weights = SharedWeights(self.loss.network, arrays)
        self._slots = under(f"slots{job.worker}", arrays)
        if job.compiles_acting:
            self.collector.actor.compile()

    def fill(self, step: int = 0) -> tuple[int, Tally]:
        """One unroll of each of this actor's environments. Returns the version of the weights."""
        self.catch_up(step)
        version = self._weights.fetch()
        self.collector.unroll(self._slots)
        return version, self.tally.take()
