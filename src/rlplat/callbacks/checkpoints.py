"""Saves checkpoints: on a schedule, at the end, and whenever an evaluation is the best so far."""

from __future__ import annotations

import contextlib
import logging
import math
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import CheckpointIO

from rlplat.callbacks.base import Every, Run, RunCallback
from rlplat.callbacks.state import encode_each
from rlplat.errors import Refusal, RunFailed
from rlplat.storage import atomic, checkpoints

log = logging.getLogger(__name__)

KNOWN_KEYS = {
    *("callbacks", "loops", "lr_schedulers", "optimizer_states", "state_dict"),
    *("config", "optimiser", "progress", "spec"),
}
"""Any other key of a checkpoint may have been added by a user's `on_save_checkpoint`."""


class AtomicFiles(CheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        contents = checkpoint | (storage_options or {})
        if "optimiser" in contents:  # which has them all, with those that Lightning never sees
            del contents["optimizer_states"], contents["lr_schedulers"]
        contents["callbacks"] = encode_each(contents.get("callbacks", {}))
        by_hooks = {key: contents.pop(key) for key in contents.keys() - KNOWN_KEYS}
        checkpoints.write(contents | encode_each(by_hooks), Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoints.read(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpoints(RunCallback, Checkpoint):
    """Lightning calls such a callback last, so it sees what the others have decided."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._folder = run.folder
        self._every = Every(run.cfg.checkpoint.every, self.tally.steps)
        self._best = -math.inf
        self._saved_at: int | None = None
        self.on_hold = False
        """Set while updates are not finite, so that good checkpoints are not pushed out."""
        with contextlib.suppress(Refusal, KeyError):
            self._best = checkpoints.read(run.folder.best)["eval"]["return_mean"]

    def after_step(self, trainer: Trainer) -> None:
        due = self._every.due(self.tally.steps) and not self.on_hold
        if not (due or trainer.should_stop):
            return
        self._every.done(self.tally.steps)
        self._try_to_save(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if result := self.run.module.evaluation:
            self.offer_best(trainer, result)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """A save comes before an evaluation, which may fail; and again, with what came of it."""
        step = self.tally.steps
        if self._saved_at == step == self.run.module.evaluated_at:
            self._try_to_save(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._saved_at != self.tally.steps:
            trainer.should_stop = True
            self._try_to_save(trainer)

    def _try_to_save(self, trainer: Trainer) -> None:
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
        self._saved_at = step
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
        trainer.save_checkpoint(path, weights_only="progress" not in extra, storage_options=extra)
