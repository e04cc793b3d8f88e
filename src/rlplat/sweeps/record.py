"""A sweep's parent run in MLflow, which holds the comparison of its jobs."""

from __future__ import annotations

import contextlib
import logging
import time

from rlplat.storage.atomic import read_json, write_json
from rlplat.storage.folder import typed
from rlplat.sweeps.sweep import Job, Schedule, Sweep
from rlplat.system.console import out
from rlplat.tracking.binding import PARENT
from rlplat.tracking.tags import named
from rlplat.tracking.tracker import Tracker

log = logging.getLogger(__name__)

STOPPING_SECONDS = 2.0


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - time.monotonic())


class Record:
    def __init__(self, sweep: Sweep, schedule: Schedule | None = None) -> None:
        """`schedule` writes the report."""
        self._schedule = schedule or Schedule(sweep, [])
        self._sweep, tracking = sweep, sweep.manifest["tracking"]
        self._where = {key: tracking[key] for key in ("uri", "experiment")}
        self._tracker = Tracker(sweep.folder, **self._where, last_known=_parent_of(sweep))
        name = tracking.get("name") or f"sweep {sweep.folder.path.name}"
        self._tracker.start(
            {"arguments": " ".join(sweep.manifest["arguments"])},
            {"sweep": "true", "folder": str(sweep.folder.path)},
            named(name, tracking.get("tags", {})),
        )
        sweep.parent_run_id = self._tracker.run_id

    def close(self, status: str, report: bool) -> None:
        """Without `report`, the sweep is being stopped, and MLflow is hardly waited for."""
        deadline = None if report else time.monotonic() + STOPPING_SECONDS
        for job in self._sweep.jobs:
            if _left(deadline) == 0 or not self._deliver(job, _left(deadline)):
                break
        if report and any(job.summary.get("eval", {}).get("episodes") for job in self._sweep.jobs):
            self._report()
        self._tracker.upload(self._sweep.folder.path / "best.yaml")
        self._tracker.close(status, None if report else STOPPING_SECONDS)

    def _deliver(self, job: Job, patience: float | None) -> bool:
        """What a job left undone, or all of it if its parent is new. False if MLflow is away."""
        if not (summary := job.summary).get("status"):
            return True
        tracker, parent = Tracker(job.folder, **self._where), self._tracker.run_id
        tags = {PARENT: parent} if parent else {}
        origin = read_json(job.folder.origin)
        wanted = origin if job.problem else self._sweep.named(job, origin)
        wanted = wanted | {"tags": wanted.get("tags", {}) | tags}
        if wanted != origin:
            with contextlib.suppress(OSError):  # for when the job is resumed by itself
                write_json(job.folder.origin, wanted)
        if tracker.owes_something(tags):
            tracker.tag(tags)
            tracker.conclude(summary, patience)
        return not tracker.failing

    def _report(self) -> None:
        folder = self._sweep.folder.path / "report"
        try:
            files = self._schedule.write_report(folder)
        except OSError as error:
            log.warning("Cannot save the report: %s.", error.strerror)
            return
        for file in files:
            self._tracker.upload(file)
            if file.suffix == ".html":
                out.print(f"  The report:      {typed(file)}")


def _parent_of(sweep: Sweep) -> str | None:
    """As its jobs remember it."""
    tags = (read_json(job.folder.origin).get("tags", {}) for job in sweep.jobs)
    return next((str(each[PARENT]) for each in tags if PARENT in each), None)
