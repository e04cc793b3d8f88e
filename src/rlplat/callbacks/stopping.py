"""Ends training by our own step count, by the clock, or on request."""

from lightning.pytorch import LightningModule, Trainer

from rlplat.callbacks.base import RunCallback


class Stopping(RunCallback):
    interrupted = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.run.interrupts.keep_listening()  # Lightning's handler would call the other learners.

    def after_step(self, trainer: Trainer) -> None:
        interrupts = self.run.interrupts
        if self.ranks.any(self.run.stop_requested()):
            for number in filter(None, self.ranks.gather(interrupts.received)):
                if interrupts.received is None:
                    interrupts.pass_on(number)
            self.interrupted = trainer.should_stop = True
            trainer.limit_val_batches = 0
        elif self.run.module.clock.out_of_budget or self.run.module.stopped_short:
            trainer.should_stop = True
