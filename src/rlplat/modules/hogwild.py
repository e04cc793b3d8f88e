"""Agents whose workers update shared weights themselves, without a lock."""

from __future__ import annotations

import sys

from rlplat.algorithms.base import Algorithm
from rlplat.config import Config
from rlplat.data.actor import row_layout
from rlplat.modules.asynchronous import AsynchronousModule
from rlplat.modules.base import STEP_SECONDS, Needs
from rlplat.spec import Arrays, size_of
from rlplat.workers.hogwild import HogwildWorker, hogwild_layout, share
from rlplat.workers.pool import LOST


class HogwildModule(AsynchronousModule):
    """A cycle grants every worker a quota. When all are spent, nothing is writing the weights."""

    worker = HogwildWorker

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        lead = (cfg.agent.unroll_length + 1, cfg.agent.num_envs)
        rows = lead[0] * lead[1] * len(loss.spec.agents)
        return Needs(rows, hogwild_layout(loss), size_of(row_layout(loss.network, *lead)))

    def share(self, arrays: Arrays) -> None:
        share(self.optimiser, arrays, owner=True)

    def update_quota(self) -> int:
        """The updates that all workers together may make in the next cycle."""
        return sys.maxsize

    def cycle(self) -> None:
        pool, step = self.pool, self.tally.steps
        steps, updates = (
            -(-n // pool.size) for n in (self.next_pause() - step, self.update_quota())
        )
        for worker in range(pool.size):
            pool.send(worker, "work", step, steps, updates, 2 * STEP_SECONDS)
        for worker, tally in enumerate(pool.gather()):
            if tally is not LOST:
                self.tally.add(tally, worker)
