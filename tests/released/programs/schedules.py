"""Built-in modules that do something more in every seventh cycle."""

import torch

from rlplat.experience.batches import as_trajectory
from rlplat.modules.off_policy import OffPolicyModule
from rlplat.modules.on_policy import OnPolicyModule

PERIOD = 7


class Shrinking(OnPolicyModule):
    """Halves the policy's weights."""

    def start(self):
        super().start()
        self.cycles = 0

    def cycle(self):
        super().cycle()
        self.cycles += 1
        if self.cycles % PERIOD == 0:
            with torch.no_grad():
                for weights in self.loss.network.parameters():
                    weights *= 0.5

    def save_progress(self, replay_folder):
        return super().save_progress(replay_folder) | {"cycles": self.cycles}

    def load_progress(self, saved, replay_folder):
        super().load_progress(saved, replay_folder)
        self.cycles = saved["cycles"]


class Rehearsing(OffPolicyModule):
    """Makes one more update, from a small batch."""

    def start(self):
        super().start()
        self.cycles = 0

    def cycle(self):
        super().cycle()
        self.cycles += 1
        if self.cycles % PERIOD == 0 and self.tally.steps >= self.agent.learning_starts:
            batch = as_trajectory(self.sampler.sample(4), self.place)
            self.sampler.learnt(self.optimiser.update(batch, self.tally.steps).errors)

    def save_progress(self, replay_folder):
        return super().save_progress(replay_folder) | {"cycles": self.cycles}

    def load_progress(self, saved, replay_folder):
        super().load_progress(saved, replay_folder)
        self.cycles = saved["cycles"]
