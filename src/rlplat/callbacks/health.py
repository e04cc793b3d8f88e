"""Reports NaN events and weights that are never trained, and stops a run of endless NaNs."""

from __future__ import annotations

import contextlib
import logging

from lightning.pytorch import LightningModule, Trainer

from rlplat.callbacks.base import Run, RunCallback
from rlplat.callbacks.checkpoints import Checkpoints
from rlplat.errors import RunFailed
from rlplat.storage import atomic, checkpoints
from rlplat.storage.folder import typed
from rlplat.tally import NanEvent

log = logging.getLogger(__name__)

FROM_ENVIRONMENT = ("observation", "reward")


class Health(RunCallback):
    def __init__(self, run: Run, saver: Checkpoints) -> None:
        super().__init__(run)
        self._saver = saver
        self._reports = len(list(run.folder.nan_events.glob("*.json")))
        self._origin = ""
        self._updates_at_last_drop = -1
        learners = run.module.learners.values()
        self._idle = {name: x for learner in learners for name, x in learner.norm_metrics().items()}
        self._updates_at_start = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._updates_at_start = self.tally.updates

    def _look_for_idle_groups(self, patience: int) -> None:
        self._idle = {name: x for name, x in self._idle.items() if x not in self.tally.sums}
        updates = self.tally.updates - self._updates_at_start
        if self._idle and updates >= patience:
            log.warning(
                "No loss has trained the group %s in %d updates: named_losses has not given one.",
                *(", ".join(sorted(self._idle)), updates),
            )
            self._idle = {}

    def after_step(self, trainer: Trainer) -> None:
        self._look_for_idle_groups(10 if trainer.should_stop else 1000)
        tally, limit = self.tally, self.cfg.health.max_nan_streak
        events, tally.events = tally.events, []
        for number, event in enumerate(events, tally.nan_events - len(events) + 1):
            self._note(number, event)
        if events:
            self.run.tracker.tag({"nan_events": "true"})
        if any(event.kind not in FROM_ENVIRONMENT for event in events):
            self._updates_at_last_drop = tally.updates
        self._saver.on_hold = tally.updates == self._updates_at_last_drop
        for event in events:
            if event.streak >= limit:
                self._fail(event.kind, f"{limit} times in a row (health.max_nan_streak)")
        if (
            trainer.should_stop
            and self._saver.on_hold
            and not (tally.updates or self.run.stop_requested())
        ):
            self._fail("loss or gradient", "in every update")

    def _note(self, number: int, event: NanEvent) -> None:
        self._origin = event.origin or self._origin
        if event.evidence and self.ranks.leads and self._reports < self.cfg.health.nan_reports:
            with contextlib.suppress(OSError):
                self._report(number, event)
        elif str(number).rstrip("0") == "1":  # 1, 10, 100 and so on
            log.warning("NaN events so far: %d. Each was dropped.", number)

    def _report(self, number: int, event: NanEvent) -> None:
        run, step = self.run, self.tally.steps
        facts = {"step": step, "kind": event.kind, "worker": event.worker, "origin": event.origin}
        report = run.folder.nan_events / f"{self._reports + 1}.json"
        batch = report.with_suffix(".ckpt")
        header = {
            "config": run.module.saved_settings,
            "spec": run.module.spec.to_dict(),
            "report": facts,
        }
        checkpoints.write(header | (event.evidence or {}), batch)
        atomic.write_json(report, facts | {"replay": f"rlplat.replay_nan({str(batch)!r})"})
        self._reports += 1
        run.tracker.upload(report)
        run.tracker.upload(batch)
        log.warning(
            "NaN event %d, by step %s%s: the %s was not finite, first in %s.\n"
            "It is dropped, and training goes on. Report: %s",
            *(number, f"{step:,}", "" if event.worker is None else f", in worker {event.worker}"),
            *(event.kind, event.origin, typed(report)),
        )

    def _fail(self, kind: str, how_often: str) -> None:
        fix = (
            "Mend the environment."
            if kind in FROM_ENVIRONMENT
            else ("Try a smaller agent.lr or agent.reward_scale.")
        )
        origin = f", first in {self._origin}" if self._origin else ""
        raise RunFailed(f"The {kind} was not finite {how_often}{origin}.\n{fix}")
