"""Saves checkpoints: on a schedule, at the end, and whenever an evaluation is the best so far."""

from __future__ import annotations

import contextlib
import logging
import math
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins import CheckpointIO

from rlplat.callbacks.base import Every, Run, RunCallback
from rlplat.errors import Refusal, RunFailed
from rlplat.storage import atomic, checkpoints

log = logging.getLogger(__name__)


class AtomicFiles(CheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        checkpoints.write(checkpoint | (storage_options or {}), Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoints.read(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpoints(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._folder = run.folder
        self._every = Every(run.cfg.checkpoint.every, self.tally.steps)
        self._best = -math.inf
        self.on_hold = False
        """Set while updates are not finite, so that good checkpoints are not pushed out."""
        with contextlib.suppress(Refusal, KeyError):
            self._best = checkpoints.read(run.folder.best)["eval"]["return_mean"]

    def after_step(self, trainer: Trainer) -> None:
        due = self._every.due(self.tally.steps) and not self.on_hold
        if not (due or trainer.should_stop):
            return
        self._every.done(self.tally.steps)
        try:
            self.save(trainer)
        except OSError as error:
            problem = f"Cannot save a checkpoint in {self._folder}: {error.strerror}."
            if trainer.should_stop:
                raise RunFailed(f"{problem} Make room there.") from None
            log.warning(
                "%s\nThe earlier ones are whole. Training goes on, and will try again.", problem
            )

    def save(self, trainer: Trainer) -> None:
        folder, step = self._folder, self.tally.steps
        path = checkpoints.numbered_path(folder, step)
        self._write(trainer, path, self.run.module.training_state(folder.replay))
        atomic.copy(path, folder.last)
        checkpoints.prune(folder, self.cfg.checkpoint.keep, step)
        self.run.tracker.upload(folder.last)

    def offer_best(self, trainer: Trainer, result: dict[str, Any]) -> None:
        """`best.ckpt` is for playing, so it holds no optimiser state or replay."""
        score = result.get("return_mean", -math.inf)
        if score < self._best:
            return
        try:
            self._write(trainer, self._folder.best, {"eval": result})
        except OSError as error:
            log.warning("Cannot save best.ckpt: %s.", error.strerror)
        else:
            self._best = score
            self.run.tracker.upload(self._folder.best)

    def _write(self, trainer: Trainer, path: Path, extra: dict[str, Any]) -> None:
        module: LightningModule = self.run.module
        for name, weights in module.named_parameters():
            if not weights.isfinite().all():
                raise RunFailed(f"The weights {name} have overflowed. Try a smaller agent.lr.")
        trainer.save_checkpoint(path, weights_only=True, storage_options=extra)
