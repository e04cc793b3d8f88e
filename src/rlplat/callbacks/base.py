"""What every callback works with."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, Trainer

from rlplat.config import Config
from rlplat.modules.base import AgentModule
from rlplat.storage.checkpoints import Checkpoint
from rlplat.storage.folder import RunFolder
from rlplat.system.watchdog import Watchdog
from rlplat.tracking.tracker import Tracker

LOOK_SECONDS = 0.1
"""Between looks at the run's folder, for a search's request to stop."""


@dataclass
class Run:
    cfg: Config
    """With several learners, this one's share."""
    folder: RunFolder
    module: AgentModule
    tracker: Tracker
    interrupts: Watchdog
    saved: Checkpoint | None
    """What it resumes from, until training starts."""
    origin: dict[str, Any]
    """What `origin.json` holds. Checkpoints keep a copy."""
    _pruned: bool = False
    _looked: float = 0.0

    def stop_requested(self) -> bool:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked, self._pruned = time.monotonic(), self.folder.pruned.exists()
            self.interrupts.keep_listening()
        return self.interrupts.received is not None or self._pruned


class RunCallback(Callback):
    def __init__(self, run: Run) -> None:
        self.run, self.cfg, self.tally = run, run.cfg, run.module.tally
        self.ranks = run.module.ranks

    def after_step(self, trainer: Trainer) -> None:
        """Called between training steps, when everything is consistent."""

    def agree_on_stopping(self, trainer: Trainer) -> None:
        trainer.should_stop = self.ranks.any(trainer.should_stop)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.after_step(trainer)


class Every:
    """Falls due each time the step count passes a multiple of `period`, until it is `done`."""

    def __init__(self, period: int | None, step: int) -> None:
        self._period, self._last = period, step

    def due(self, step: int) -> bool:
        return bool(self._period and step // self._period > self._last // self._period)

    def done(self, step: int) -> None:
        self._last = step
