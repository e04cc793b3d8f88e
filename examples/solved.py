"""A callback that ends a run once it has been good for some evaluations in a row."""

from lightning.pytorch import Callback


class StopWhenSolved(Callback):
    def __init__(self, threshold, times=2):
        self.threshold, self.times, self.streak = threshold, times, 0

    def on_validation_end(self, trainer, module):
        good = trainer.callback_metrics["eval/return"] >= self.threshold
        self.streak = self.streak + 1 if good else 0
        for logger in trainer.loggers:
            logger.log_metrics({"eval/streak": self.streak}, step=trainer.global_step)
        if self.streak >= self.times:
            trainer.should_stop = True

    def state_dict(self):
        return {"streak": self.streak}

    def load_state_dict(self, state_dict):
        self.streak = state_dict["streak"]
