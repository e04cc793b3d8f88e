"""IMPALA's actor: fills slots in the arena, with the newest weights that the learner published."""

from __future__ import annotations

from rlplat.experience.workers.rollout_worker import Assignment, RolloutWorker
from rlplat.experience.workers.shared_weights import SharedWeights
from rlplat.learning.policies import acting_networks
from rlplat.spec import Arrays, under
from rlplat.tally import Tally


class ImpalaActor(RolloutWorker):
    def __init__(self, job: Assignment, arrays: Arrays) -> None:
        super().__init__(job, arrays)
        self._weights = SharedWeights(acting_networks(self.algorithm), arrays)
        self._slots = under(f"slots{job.worker}", arrays)

    def fill(self, step: int = 0) -> tuple[int, Tally]:
        """One unroll of each of this actor's environments. Returns the version of the weights."""
        self.catch_up(step)
        version = self._weights.fetch()
        self.collector.unroll(self._slots)
        return version, self.tally.take()
