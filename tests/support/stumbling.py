"""A callback with which a test kills, or holds, one member of a population in one round."""

import os
import signal
import time
from pathlib import Path

from lightning.pytorch import Callback


class Stumble(Callback):
    """Acts, once, on a file named `MEMBER-END.kill` or `.hold`, shortly before the step END."""

    def __init__(self, member):
        self.member = member

    def on_train_batch_start(self, trainer, module, *_):
        end = module.cfg.total_steps
        for file in Path().glob(f"{self.member}-{end}.*") if module.tally.steps > end - 30 else ():
            file.unlink()
            time.sleep(60 * (file.suffix == ".hold"))
            os.kill(os.getpid(), signal.SIGKILL)
