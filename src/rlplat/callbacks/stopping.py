"""Ends training by our own step count, by the clock, or on request."""

import logging

from lightning.pytorch import Trainer

from rlplat.callbacks.base import RunCallback

log = logging.getLogger(__name__)


class Stopping(RunCallback):
    def after_step(self, trainer: Trainer) -> None:
        if self.run.stop_requested:
            log.info("Stopping, after a checkpoint. Ctrl-C again stops at once.")
            trainer.should_stop = True
        elif self.tally.steps >= self.cfg.total_steps or self.run.module.seconds_left <= 0:
            trainer.should_stop = True
