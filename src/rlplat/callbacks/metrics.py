"""Logs what the tally has gathered, as means since the last entry."""

from __future__ import annotations

import math

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from rlplat.callbacks.base import Run, RunCallback

ENTRIES_A_RUN = 200
LONGEST_GAP_SECONDS = 10.0


class Metrics(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._mark()

    def _mark(self) -> None:
        self._counts, self._seconds = self.tally.counts(), self.run.module.train_seconds

    def after_step(self, trainer: Trainer) -> None:
        steps = self.tally.steps - self._counts["steps"]
        seconds = self.run.module.train_seconds - self._seconds
        due = steps * ENTRIES_A_RUN >= self.cfg.total_steps or seconds >= LONGEST_GAP_SECONDS
        if due or trainer.should_stop:
            self._log()

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        self._log()

    def _log(self) -> None:
        tally = self.tally
        if tally.counts() == self._counts:
            return
        seconds = max(self.run.module.train_seconds - self._seconds, 1e-9)
        metrics = {name: total / count for name, (total, count) in tally.sums.items()}
        metrics |= {
            "perf/steps_per_second": (tally.steps - self._counts["steps"]) / seconds,
            "perf/train_seconds": self.run.module.train_seconds,
            "train/updates": tally.updates,
            "train/lr": self.cfg.agent.lr_at(tally.steps),
            "health/nan_events": tally.nan_events,
            "health/worker_restarts": tally.worker_restarts,
        }
        if tally.finished:
            _, total, length, team, success = np.mean(tally.finished, axis=0).tolist()
            metrics |= {
                "train/return": total,
                "train/length": length,
                "train/success_rate": success,
            }
            if self.run.module.spec.multi_agent:
                metrics["train/team_return"] = team
        if self.run.module.spec.multi_agent:
            agent_steps = tally.agent_steps - self._counts["agent_steps"]
            metrics["perf/agent_steps_per_second"] = agent_steps / seconds
        self.run.log({name: value for name, value in metrics.items() if math.isfinite(value)})
        tally.finished, tally.sums = [], {}
        self._mark()
