"""A task that keeps a sweep's job going for as long as a test needs it."""

import os
import time
from pathlib import Path

from support.tasks import Counter, registered


@registered
class Held(Counter):
    """Crawls after its first steps while the file `hold` is there, and says which process it is."""

    def __init__(self, hold):
        super().__init__(lengths=(5, 8))
        self.hold, self.steps = Path(hold), 0

    def step(self, action):
        self.steps += 1
        if self.steps > 50 and self.hold.exists():
            note = self.hold.with_suffix(".new")
            note.write_text(str(os.getpid()))
            note.replace(note.with_suffix(".pid"))
            time.sleep(0.1)
        return super().step(action)
