"""A sweep's folder: `sweep.json` lists its jobs, and each job is an ordinary run folder."""

from __future__ import annotations

import logging
import shutil
from dataclasses import dataclass
from typing import Any

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.storage.atomic import read_json, write_json
from rlplat.storage.folder import RunFolder

log = logging.getLogger(__name__)

SPARE = "sweep.spare.json"
UNFINISHED = ("interrupted", "pending")
RUN_NAME_LENGTH = 250
"""The most that MLflow's database takes."""


@dataclass(eq=False)
class Job:
    name: str
    """The overrides that set it apart."""
    folder: RunFolder
    slurm_id: str | None = None
    """While Slurm has it, waiting or running."""
    problem: str | None = None
    """Why it is left as it is."""

    @property
    def total_steps(self) -> int | None:
        """None if its settings cannot be read."""
        try:
            return self.folder.read_config().get("total_steps")
        except Refusal:
            return None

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
        self.folder, self.manifest = folder, manifest
        self.jobs = [
            Job(job["name"], RunFolder(folder.path / job["folder"]), job.get("slurm_id"))
            for job in manifest["jobs"]
        ]
        self.parent_run_id: str | None = None

    def add(self, name: str, cfg: Config, subfolder: str, hydra: dict[str, Any]) -> Job:
        """Makes the job's folder. It belongs to the sweep once `save` has been called."""
        job = Job(name, RunFolder(self.folder.path / subfolder))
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

    def ready(self, job: Job, cores: int | None) -> None:
        """Tell a job its share of the cores and its parent run, just before it starts."""
        if job.slurm_id:
            return
        tags = {"mlflow.runName": job.name[:RUN_NAME_LENGTH]}
        if self.parent_run_id:
            tags["mlflow.parentRunId"] = self.parent_run_id
        origin = read_json(job.folder.origin)
        if "hydra" not in origin:
            if "name" not in origin:
                log.warning("%s/origin.json is rebuilt from the sweep's records.", job.folder)
            number = self.jobs.index(job)
            origin |= {"name": job.name, "hydra": {"job.num": number, "job.id": str(number)}}
            origin["working_folder"] = self.manifest["working_folder"]
        try:
            write_json(job.folder.origin, origin | {"cores": cores, "tags": tags})
            job.folder.summary.unlink(missing_ok=True)
        except OSError as error:
            job.problem = f"Cannot write to {job.folder}: {error.strerror}."


class Schedule:
    """Hands out a sweep's unfinished jobs. A search also makes new ones as it learns."""

    def __init__(self, sweep: Sweep, waiting: list[Job]) -> None:
        self.sweep, self.waiting = sweep, waiting

    @property
    def total(self) -> int:
        return len(self.sweep.jobs)

    def next_job(self) -> Job | None:
        return self.waiting.pop(0) if self.waiting else None

    def watch(self, job: Job, step: int, metrics: dict[str, float]) -> None:
        """Called, from another thread, with each entry that a running job logs."""

    def ended(self, job: Job) -> None:
        """Called once its summary is written."""

    def conclude(self) -> None:
        """Called after the last job, also of a sweep that was interrupted."""
