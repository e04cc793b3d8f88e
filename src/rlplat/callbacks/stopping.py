"""Ends training by our own step count, by the clock, or on request."""

import logging

from lightning.pytorch import Trainer

from rlplat.callbacks.base import RunCallback

log = logging.getLogger(__name__)


class Stopping(RunCallback):
    interrupted = False

    def after_step(self, trainer: Trainer) -> None:
        if self.run.stop_requested():
            log.info("Stopping, after a checkpoint. Ctrl-C again stops at once.")
            self.interrupted = trainer.should_stop = True
            trainer.limit_val_batches = 0
        elif self.run.module.out_of_budget:
            trainer.should_stop = True
