"""Ends training by our own step count, by the clock, or on request."""

from lightning.pytorch import Trainer

from rlplat.callbacks.base import RunCallback


class Stopping(RunCallback):
    interrupted = False

    def after_step(self, trainer: Trainer) -> None:
        if self.run.stop_requested():
            self.interrupted = trainer.should_stop = True
            trainer.limit_val_batches = 0
        elif self.run.module.out_of_budget or self.run.module.stopped_short:
            trainer.should_stop = True
