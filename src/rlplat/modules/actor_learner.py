"""IMPALA: actors fill fixed slots in the arena while the learner learns from the full ones."""

from __future__ import annotations

import numpy as np

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.impala import Impala, ImpalaConfig
from rlplat.config import Config
from rlplat.data.actor import row_layout
from rlplat.data.batches import Groups, as_trajectory, sequences
from rlplat.modules.asynchronous import AsynchronousModule
from rlplat.modules.base import Needs
from rlplat.spec import Arrays, prefixed, size_of, under
from rlplat.workers.impala_actor import ImpalaActor, SharedWeights, slots_layout
from rlplat.workers.pool import LOST
from rlplat.workers.rollout_worker import copies_by_worker


class ActorLearnerModule(AsynchronousModule):
    loss: Impala
    worker = ImpalaActor

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        agent = cfg.agent
        assert isinstance(agent, ImpalaConfig)
        shared = SharedWeights.layout(loss.network)
        for worker, mine in enumerate(copies_by_worker(cfg)):
            slots = slots_layout(loss.network, agent.unroll_length, mine.stop - mine.start)
            shared |= prefixed(f"slots{worker}", slots)
        one_unroll = row_layout(loss.network, agent.unroll_length + 1, mine.stop - mine.start)
        members = loss.spec.team_size if loss.uses_state else 1
        rows = (agent.unroll_length + 1) * agent.batch_size * members
        return Needs(rows, shared, rollout=2 * size_of(one_unroll))

    def share(self, arrays: Arrays) -> None:
        self._weights = SharedWeights(self.loss.network, arrays)
        self._weights.publish(self.tally.updates)
        self._slots = [under(f"slots{worker}", arrays) for worker in range(self.pool.size)]

    def start(self) -> None:
        super().start()
        self._groups = Groups.of(self.spec, teams=self.loss.uses_state)
        self._waiting: Arrays = {}
        """Sequences that do not yet fill a batch, and the version of the weights behind each."""
        for worker in range(self.pool.size):
            self.pool.send(worker, "fill", self.tally.steps)

    def cycle(self) -> None:
        worker, answer = self.pool.receive()
        if answer is not LOST:
            version, tally = answer
            self.tally.add(tally, worker)
            fresh = sequences(self._slots[worker], self._groups)
            fresh["version"] = np.full((1, fresh["valid"].shape[1]), version)
            self._waiting = {
                name: np.concatenate([self._waiting[name], x], axis=1) if self._waiting else x
                for name, x in fresh.items()
            }
        # The slot has been copied out, so its actor can go on.
        self.pool.send(worker, "fill", self.tally.steps)
        while self._waiting and self._waiting["valid"].shape[1] >= self.loss.cfg.batch_size:
            self._learn(self.loss.cfg.batch_size)

    def _learn(self, size: int) -> None:
        batch = {name: x[:, :size] for name, x in self._waiting.items()}
        more = self._waiting["valid"].shape[1] > size
        self._waiting = {name: x[:, size:] for name, x in self._waiting.items() if more}
        self.tally.measure(
            "train/policy_lag", self.tally.updates - float(batch.pop("version").mean())
        )
        rollout = as_trajectory(batch, self.place)
        if self.learn_from(rollout, self.tally.steps):
            self.loss.observe(rollout)
            self._weights.publish(self.tally.updates)
