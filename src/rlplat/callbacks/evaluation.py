"""Evaluates on a schedule, and once more when training has ended and is saved."""

from __future__ import annotations

import time
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from rlplat.callbacks.base import Every, Run, RunCallback
from rlplat.callbacks.checkpoints import Checkpoints
from rlplat.callbacks.progress import Progress
from rlplat.workers.evaluation import Stopped, evaluate

METRICS = {
    "return_mean": "eval/return",
    "length_mean": "eval/length",
    "team_return_mean": "eval/team_return",
    "success_rate": "eval/success_rate",
}
WATCH_SECONDS = 0.1


class Evaluation(RunCallback):
    def __init__(self, run: Run, checkpoints: Checkpoints, progress: Progress) -> None:
        super().__init__(run)
        self._checkpoints, self._progress = checkpoints, progress
        self._every = Every(run.cfg.eval.every, self.tally.steps)
        self._watched = 0.0
        self.final: dict[str, Any] | None = None
        """None unless the run has come to its end."""

    def after_step(self, trainer: Trainer) -> None:
        if self._every.due(self.tally.steps) and not trainer.should_stop:
            self._every.done(self.tally.steps)
            if self.cfg.eval.episodes:
                self._evaluate(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.run.stop_requested:
            self.final = self._evaluate(trainer)

    def _evaluate(self, trainer: Trainer) -> dict[str, Any] | None:
        module = self.run.module
        result: dict[str, Any] = {"episodes": 0}
        if self.cfg.eval.episodes:
            try:
                with self._progress.doing("evaluating"):
                    result = evaluate(
                        self.cfg, module.source, module.loss, self._watch, restarts=self.tally
                    )
            except Stopped:
                return None
        self.run.log({name: result[key] for key, name in METRICS.items() if key in result})
        self._checkpoints.offer_best(trainer, result)
        return result

    def _watch(self, _envs: object) -> None:
        if time.monotonic() - self._watched > WATCH_SECONDS:
            self._watched = time.monotonic()
            if self.run.stop_requested:
                raise Stopped
