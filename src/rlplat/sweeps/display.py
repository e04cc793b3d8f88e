"""One progress display for all of a sweep's jobs. It reads their folders, so it works anywhere."""

from __future__ import annotations

import contextlib
import logging
import re
import threading
import time
from dataclasses import dataclass, field

from rich import progress
from rich.table import Table

from rlplat.config.scoring import check_metric, score_of
from rlplat.runs.closing import describe_evaluation
from rlplat.sweeps.sweep import UNFINISHED, Job, Schedule, Sweep
from rlplat.system.console import err
from rlplat.system.units import format_duration, format_score
from rlplat.tracking import journal

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
LINE_SECONDS = 30.0


@dataclass
class _Watched:
    job: Job
    task: progress.TaskID
    offset: int = 0
    step: int = 0
    latest: dict[str, float] = field(default_factory=dict)

    def line(self) -> str:
        score = self.latest.get("train/return")
        line = f"{self.job.name}  {self.step:,} steps"
        return line if score is None else f"{line}  return {format_score(score)}"


class Display:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._running = schedule, dict[Job, _Watched]()
        self._bars = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.description}", markup=False),
            console=err,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._done = schedule.done
        self._all = self._bars.add_task("", total=schedule.total)
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_reading, daemon=True)

    def __enter__(self) -> Display:
        if err.is_terminal:
            self._bars.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        if self._bars.live.is_started:
            self._bars.stop()

    def started(self, job: Job) -> None:
        task = self._bars.add_task("", total=job.total_steps, visible=False)
        with self._lock:
            self._running[job] = _Watched(job, task)

    def ended(self, job: Job) -> None:
        with self._lock:
            watched = self._running.pop(job, None)
            if watched is None:
                return
            self._read(watched)
            self._bars.remove_task(watched.task)
            self._done += job.status not in UNFINISHED
        log.info("[%d/%d] %s: %s", self._done, self._schedule.total, job.name, outcome_of(job))

    def _keep_reading(self) -> None:
        printed = time.monotonic()
        while not self._closing.wait(POLL_SECONDS):
            with self._lock:
                for watched in list(self._running.values()):
                    self._read(watched)
                    if watched.job.status not in UNFINISHED:  # An interrupted one may be requeued.
                        self.ended(watched.job)
                overall = f"{self._done}/{self._schedule.total} jobs done"
                lines = [watched.line() for watched in self._running.values() if watched.step]
            self._bars.update(
                self._all, completed=self._done, description=overall, refresh=err.is_terminal
            )
            if not err.is_terminal and time.monotonic() - printed > LINE_SECONDS:
                printed = time.monotonic()
                err.print(" | ".join([overall, *lines]))

    def _read(self, watched: _Watched) -> None:
        entries, watched.offset = journal.read(watched.job.folder.metrics, watched.offset)
        for entry in entries:
            watched.step, watched.latest = entry["step"], watched.latest | entry["metrics"]
            self._schedule.watch(watched.job, entry["step"], entry["metrics"])
        self._bars.update(
            watched.task,
            completed=watched.step,
            description=watched.line(),
            visible=watched.step > 0,
        )


def outcome_of(job: Job) -> str:
    if job.status == "finished":
        return describe_evaluation(job.summary["eval"])
    lines = (job.problem or job.summary.get("error", "")).splitlines()
    if not lines:
        return job.status
    raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)]
    return f"{job.status}: {raised[-1] if raised else lines[0]}"


def _metrics_of(sweep: Sweep) -> list[str]:
    """The return, and whatever else a job's `eval.metric` names."""
    metrics = {"return": None}
    for job in sweep.jobs:
        with contextlib.suppress(KeyError, TypeError, ValueError):  # Its settings are damaged.
            metrics[check_metric(str(job.settings["eval"]["metric"]))] = None
    return list(metrics)


def closing_table(sweep: Sweep) -> Table:
    metrics = _metrics_of(sweep)
    table = Table("folder", "job", "status", box=None, pad_edge=False)
    table.columns[1].overflow = "fold"
    for heading in ("steps", "time", *metrics):
        table.add_column(heading, justify="right")
    for job in sweep.jobs:
        summary = job.summary
        scores = [score_of(summary.get("eval", {}), metric) for metric in metrics]
        table.add_row(
            str(job.folder.path.relative_to(sweep.folder.path)),
            job.name,
            job.status,
            f"{summary['steps']:,}" if summary else "",
            format_duration(summary["train_seconds"]) if summary else "",
            *("" if score is None else format_score(score) for score in scores),
        )
    return table
