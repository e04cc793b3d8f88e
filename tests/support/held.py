"""A task that keeps a sweep's job going for as long as a test needs it."""

import json
import os
import time
from pathlib import Path

from torch import distributed

from support.tasks import Counter, registered

NOTED = ("CUDA_VISIBLE_DEVICES", "MLFLOW_TRACKING_USERNAME", "JOB_SEED")


@registered
class Held(Counter):
    """Crawls after its first steps while the file `hold` is there, and says which process it is.

    It then takes a GiB if there is a file of that name with the suffix `.hog`.
    """

    def __init__(self, hold, bonus=0):
        super().__init__(lengths=(5, 8))
        self.hold, self.bonus, self.steps, self.ballast = Path(hold), bonus, 0, b""

    def step(self, action):
        self.steps += 1
        if self.steps > 50 and self.hold.exists():
            if self.hold.with_suffix(".hog").exists():
                self.ballast = self.ballast or b"x" * 2**30
            learner = distributed.get_rank() if distributed.is_initialized() else 0
            note = self.hold.with_name(f"{self.hold.stem}-{learner}.{os.getpid()}")
            note.write_text(json.dumps({"pid": os.getpid()} | {x: os.getenv(x) for x in NOTED}))
            note.replace(note.with_suffix(".note"))
            time.sleep(0.1)
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus, *rest
