"""Gives Lightning's profiler the two spans that it cannot see by itself."""

from __future__ import annotations

import logging
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from rlplat.callbacks.base import RunCallback
from rlplat.storage.folder import typed

log = logging.getLogger(__name__)


class Profiling(RunCallback):
    def on_train_start(self, trainer: Trainer, _module: LightningModule) -> None:
        module = self.run.module
        profiler: Any = vars(trainer)["profiler"]
        updates = [(learner, "update") for learner in module.learners.values()]
        for owner, method in [(module, "cycle"), *updates]:
            setattr(owner, method, profiler.profile(f"[rlplat]{method}")(getattr(owner, method)))
        if profiler.dirpath and profiler.filename:
            folder = self.run.folder.path / profiler.dirpath
            log.info("The profile will be in %s.", typed(folder / f"fit-{profiler.filename}.txt"))
