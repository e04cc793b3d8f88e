"""Asynchronous Q-learning: lock-free workers, and one target network that they share."""

from rlplat.algorithms.dqn import QLearning
from rlplat.modules.hogwild import HogwildModule


class AsyncQModule(HogwildModule):
    """The target changes only between cycles, so never under a worker's feet."""

    loss: QLearning

    def update_quota(self) -> int:
        period = self.loss.cfg.target_every
        return period - self.tally.updates % period

    def cycle(self) -> None:
        due = self.tally.updates + self.update_quota()
        super().cycle()
        if self.tally.updates >= due:
            self.loss.update_target()
