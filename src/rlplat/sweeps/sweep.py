"""A sweep's folder: `sweep.json` lists its jobs, and each job is an ordinary run folder."""

from __future__ import annotations

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.storage.atomic import read_json, write_json
from rlplat.storage.folder import RunFolder
from rlplat.storage.upgrades.class_paths import with_current_paths
from rlplat.sweeps.names import shared_names, short_names
from rlplat.system.console import out
from rlplat.tracking.tags import JOB, NAME, NAME_LENGTH

log = logging.getLogger(__name__)

SPARE = "sweep.spare.json"
ROUNDS = "rounds"
"""The key of `sweep.json` under which population-based training keeps its history."""
UNFINISHED = ("interrupted", "pending")


@dataclass(eq=False)
class Job:
    name: str
    """The overrides that set it apart."""
    folder: RunFolder
    slurm_id: str | None = None
    """While Slurm has it, waiting or running."""
    problem: str | None = None
    """Why it is left as it is."""
    chosen_name: str | None = None
    """Its `tracking.name`."""

    @property
    def settings(self) -> dict[str, Any]:
        """Empty if they cannot be read."""
        try:
            return self.folder.read_config()
        except (Refusal, OSError):
            return {}

    @property
    def total_steps(self) -> int | None:
        return self.settings.get("total_steps")

    @property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder.summary)

    @property
    def status(self) -> str:
        """`finished`, `failed`, `pruned`, `interrupted`, `skipped`, or else `pending`."""
        if self.problem:
            return "skipped"
        status = str(self.summary.get("status", "pending"))
        return "pruned" if self.folder.pruned.exists() and status != "finished" else status


class Sweep:
    def __init__(self, folder: RunFolder, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, with_current_paths(manifest)
        self.jobs = [
            Job(job["name"], RunFolder(folder.path / job["folder"]), job.get("slurm_id"))
            for job in self.manifest["jobs"]
        ]
        self.parent_run_id: str | None = None
        self.ranked = False
        """Whether it picks a winner, so that its jobs need scores from held-out episodes."""
        self._names: dict[Job, tuple[str, str | None]] = {}

    def add(self, name: str, cfg: Config, subfolder: str, hydra: dict[str, Any]) -> Job:
        """Makes the job's folder. It belongs to the sweep once `save` has been called."""
        job = Job(name, RunFolder(self.folder.path / subfolder), chosen_name=cfg.tracking.name)
        shutil.rmtree(job.folder.inputs, ignore_errors=True)
        self.create(job, cfg, hydra)
        self.jobs.append(job)
        self.manifest["jobs"].append({"name": name, "folder": subfolder})
        return job

    def create(self, job: Job, cfg: Config, hydra: dict[str, Any]) -> None:
        cfg.tracking.uri = self.manifest["tracking"]["uri"]  # A search may go on from elsewhere.
        origin = {"name": job.name, "hydra": hydra, "config": cfg.to_dict()}
        job.folder.create(cfg, working_folder=self.manifest["working_folder"], **origin)

    def save(self) -> None:
        for job, entry in zip(self.jobs, self.manifest["jobs"], strict=True):
            entry["slurm_id"] = job.slurm_id
        for file in (self.folder.sweep, self.folder.path / SPARE):
            write_json(file, self.manifest)

    def share_tracking(self, each: list[dict[str, Any]]) -> None:
        """The parent run takes the name and the tags on which its jobs' `tracking` agree."""
        last = each[-1]
        self.manifest["tracking"] = last | {
            "name": last["name"] if all(x["name"] == last["name"] for x in each) else None,
            "tags": {
                key: tag
                for key, tag in last["tags"].items()
                if all(x["tags"].get(key) == tag for x in each)
            },
        }

    def named(self, job: Job, origin: dict[str, Any]) -> dict[str, Any]:
        """A job's `origin`, with names for MLflow that tell it from the others."""
        if job not in self._names:
            names, chosen = zip(*((x.name, x.chosen_name) for x in self.jobs), strict=True)
            pairs = zip(short_names(names), shared_names(names, chosen), strict=True)
            self._names = dict(zip(self.jobs, pairs, strict=True))
        short, shared = self._names[job]
        tags = {NAME: short[:NAME_LENGTH]} | origin.get("tags", {})
        if job.chosen_name and job.chosen_name == self.manifest["tracking"].get("name"):
            shared = tags[NAME]
        origin = {key: x for key, x in origin.items() if key != "shared_name"} | {"tags": tags}
        return origin | ({"shared_name": {job.chosen_name: shared}} if shared else {})

    def ready(self, job: Job, cores: int | None) -> None:
        """Tell a job its share of the cores and its parent run, just before it starts."""
        if job.slurm_id:
            return
        origin = self.named(job, read_json(job.folder.origin))
        tags = {NAME: origin["tags"][NAME], JOB: job.name}
        if self.parent_run_id:
            tags["mlflow.parentRunId"] = self.parent_run_id
        if "hydra" not in origin:
            if "name" not in origin:
                log.warning("%s/origin.json is rebuilt from the sweep's records.", job.folder)
            number = self.jobs.index(job)
            origin |= {"name": job.name, "hydra": {"job.num": number, "job.id": str(number)}}
            origin["working_folder"] = self.manifest["working_folder"]
        if self.ranked:
            origin["ranked"] = True
        try:
            write_json(job.folder.origin, origin | {"cores": cores, "tags": tags})
            job.folder.summary.unlink(missing_ok=True)
        except OSError as error:
            job.problem = f"Cannot write to {job.folder}: {error.strerror}."


class Schedule:
    """Hands out a sweep's unfinished jobs. A search also makes new ones as it learns."""

    learns = False
    """Whether each result informs the next job, so that a cluster should not get all at once."""

    def __init__(self, sweep: Sweep, waiting: list[Job]) -> None:
        self.sweep, self.waiting = sweep, waiting

    @property
    def total(self) -> int:
        return len(self.sweep.jobs)

    @property
    def done(self) -> int:
        """How many of `total` had ended before this command."""
        return len(self.sweep.jobs) - len(self.waiting)

    @property
    def most_at_once(self) -> int:
        return self.total - self.done

    @property
    def has_more(self) -> bool:
        """Whether there is work beyond that which the jobs' folders show."""
        return len(self.sweep.jobs) < self.total

    def next_job(self) -> Job | None:
        return self.waiting.pop(0) if self.waiting else None

    def watch(self, job: Job, step: int, metrics: dict[str, float]) -> None:
        """Called, from another thread, with each entry that a running job logs."""

    def ended(self, job: Job) -> None:
        """Called once its summary is written."""

    def conclude(self) -> None:
        """Called after the last job, also of a sweep that was interrupted."""

    def write_report(self, folder: Path) -> list[Path]:
        from rlplat.results.comparison import compare, read_folders, write_report

        files = write_report(compare(read_folders([self.sweep.folder.path])), folder)
        out.print(f"\n  Compare them:    rlplat compare {self.sweep.folder}")
        return files
