"""What every callback works with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, Trainer

from rlplat.config import Config
from rlplat.interrupts import Interrupts
from rlplat.modules.base import AgentModule
from rlplat.storage.folder import RunFolder
from rlplat.tracking.tracker import Tracker


@dataclass
class Run:
    cfg: Config
    folder: RunFolder
    module: AgentModule
    tracker: Tracker
    interrupts: Interrupts
    latest: dict[str, float]
    """The last value of each metric."""

    @property
    def stop_requested(self) -> bool:
        return self.interrupts.received is not None or self.folder.pruned.exists()

    def log(self, metrics: dict[str, float]) -> None:
        self.latest |= metrics
        self.tracker.log(self.module.tally.steps, self.module.train_seconds, metrics)


class RunCallback(Callback):
    def __init__(self, run: Run) -> None:
        self.run, self.cfg, self.tally = run, run.cfg, run.module.tally

    def after_step(self, trainer: Trainer) -> None:
        """Called between training steps, when everything is consistent."""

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
