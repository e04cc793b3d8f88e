"""Callbacks that end a run."""

from pathlib import Path

from lightning.pytorch import Callback


class Raising(Callback):
    """Raises in `hook` once the run has taken `after` steps, if it can remove the file `once`."""

    def __init__(self, hook, after):
        self.hook, self.after = hook, after

    def fail(self, trainer, module):
        if module.tally.steps >= self.after and Path("once").exists():
            Path("once").unlink()
            raise ZeroDivisionError("the callback broke")

    def on_train_batch_end(self, trainer, module, *_):
        if self.hook == "on_train_batch_end":
            self.fail(trainer, module)

    def on_validation_start(self, trainer, module):
        if self.hook == "on_validation_start":
            self.fail(trainer, module)

    def on_after_backward(self, trainer, module):
        if self.hook == "on_after_backward":
            self.fail(trainer, module)


class StopAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, module, *_):
        trainer.should_stop |= module.tally.steps >= self.step


class Unsavable(Callback):
    started = False

    def on_train_start(self, trainer, module):
        self.started = True

    def state_dict(self):
        return {"mean": 1 / (not self.started)}
