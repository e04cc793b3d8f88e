"""Gives a member's folder its state and settings for a round.

A kill may come at any point, so all of this may be done again until the round starts.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
from pathlib import Path
from typing import Any

from rlplat.config.run import merged
from rlplat.errors import Refusal
from rlplat.storage import atomic
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.pbt.history import Schedules
from rlplat.sweeps.sweep import Job
from rlplat.tracking import journal

log = logging.getLogger(__name__)

INHERITED = ("agent", "seed", "if_continuous")
"""The rest stays a member's own, since it may follow its number, as a simulator's port does."""


def take_over(heir: Job, parent: Job, schedules: Schedules) -> None:
    """The heir keeps its metrics and its MLflow run, and all else in training is the parent's."""
    theirs = parent.folder.read_config()
    settings = (heir.settings or theirs) | {key: theirs[key] for key in INHERITED}
    settings = merged(settings, {"agent": {"schedules": schedules}})
    origin, folder = atomic.read_json(heir.folder.origin), heir.folder
    origin.pop("config", None)
    own = {"config": settings, "origin": origin, "tracking": _renew_artifacts(folder, settings)}
    _copy_state(parent.folder, folder, own)
    folder.save_settings(settings)
    atomic.write_json(folder.origin, origin | {"config": settings})


def _renew_artifacts(folder: RunFolder, settings: dict[str, Any]) -> dict[str, Any]:
    """MLflow is owed the files that a round may not send again. Gives the run's identity."""
    from rlplat.tracking.tracker import Tracker

    tracker = Tracker(folder, settings["tracking"]["uri"], settings["tracking"]["experiment"])
    for file in (folder.config, folder.best):
        tracker.upload(file)
    return tracker.identity()


def _copy_state(source: RunFolder, folder: RunFolder, own: dict[str, Any]) -> None:
    """A checkpoint holds every learner's state, and all their replay lies beside it."""
    from rlplat.storage import checkpoints

    if folder.checkpoints.exists():
        shutil.rmtree(folder.checkpoints)
    try:
        saved = checkpoints.newest(source, with_replay=True)
    except Refusal:
        saved = None
    if saved is None:
        log.warning("%s has no whole checkpoint, so %s repeats its training.", source, folder)
        return
    saved.pop("lost_files", None)
    others = shutil.ignore_patterns("*.ckpt", f"*{atomic.PARTIAL}")
    shutil.copytree(source.checkpoints, folder.checkpoints, ignore=others, copy_function=_share)
    path = checkpoints.numbered_path(folder, saved["counts"]["steps"])
    checkpoints.write(saved | own, path)
    atomic.copy(path, folder.last)
    with contextlib.suppress(Refusal):
        checkpoints.write(checkpoints.read(source.best) | own, folder.best)


def _share(source: str, path: str) -> None:
    """Replay's files never change, so two members can hold one."""
    try:
        os.link(source, path)
    except OSError:  # Some network file systems have no hard links.
        atomic.copy(Path(source), Path(path))


def extend(job: Job, end: int, asynchronous: bool) -> None:
    """Leaves a member with work up to the step `end`. Workers that compile do not log it."""
    if settings := job.settings:
        if settings["hardware"]["compile"] == "auto" and not asynchronous and _stayed_eager(job):
            settings["hardware"]["compile"] = False
        job.folder.save_settings(settings | {"total_steps": end})
    job.folder.summary.unlink(missing_ok=True)


def _stayed_eager(job: Job) -> bool:
    """Each round pays for loading a graph, so `auto` goes by the first, and not by all so far."""
    if job.status != "finished":
        return False
    entries = journal.read(job.folder.metrics)[0]
    return not any("perf/compile_seconds" in entry["metrics"] for entry in entries)
