"""A sweep's parent run in MLflow, which holds the comparison of its jobs."""

from __future__ import annotations

import logging

from rlplat.console import out
from rlplat.storage.folder import typed
from rlplat.sweeps.sweep import Sweep
from rlplat.tracking.tracker import Tracker

log = logging.getLogger(__name__)


class Record:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._where = sweep, sweep.manifest["tracking"]
        self._tracker = Tracker(sweep.folder, **self._where)
        name = f"sweep {sweep.folder.path.name}"
        arguments = {"arguments": " ".join(sweep.manifest["arguments"])}
        self._tracker.start(
            arguments, {"mlflow.runName": name, "sweep": "true", "folder": str(sweep.folder.path)}
        )
        sweep.parent_run_id = self._tracker.run_id

    def close(self, status: str, report: bool) -> None:
        for job in self._sweep.jobs:
            # A job that was killed, or that could not reach MLflow, has left this undone.
            tracker = Tracker(job.folder, **self._where)
            if job.summary and tracker.owes_something() and not self._tracker.failing:
                tracker.conclude(job.summary)
        if report and any(job.summary.get("eval", {}).get("episodes") for job in self._sweep.jobs):
            self._report()
        self._tracker.upload(self._sweep.folder.path / "best.yaml")
        self._tracker.close(status)

    def _report(self) -> None:
        from rlplat.results.comparison import compare, read_folders, write_report

        folder = self._sweep.folder.path
        try:
            files = write_report(compare(read_folders([folder])), folder / "report")
        except OSError as error:
            log.warning("Cannot save the comparison: %s.", error.strerror)
            return
        for file in files:
            self._tracker.upload(file)
        out.print(f"\n  Compare them:    rlplat compare {self._sweep.folder}")
        out.print(f"  The report:      {typed(folder / 'report' / 'report.html')}")
