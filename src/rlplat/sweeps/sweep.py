"""A sweep's folder: `sweep.json` lists its jobs, and each job is an ordinary run folder."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from typing import Any

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.storage.atomic import read_json, write_json
from rlplat.storage.folder import RunFolder


@dataclass
class Job:
    name: str
    """The overrides that set it apart."""
    folder: RunFolder

    @property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder.summary)

    @property
    def status(self) -> str:
        """`finished`, `failed`, `pruned`, `interrupted`, or `pending` for one with no summary."""
        status = str(self.summary.get("status", "pending"))
        return "pruned" if self.folder.pruned.exists() and status != "finished" else status


class Sweep:
    def __init__(self, folder: RunFolder, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest
        self.jobs = [
            Job(job["name"], RunFolder(folder.path / job["folder"])) for job in manifest["jobs"]
        ]
        self.parent_run_id: str | None = None

    @classmethod
    def open(cls, folder: RunFolder) -> Sweep:
        try:
            return cls(folder, read_json(folder.sweep))
        except (ValueError, KeyError):
            raise Refusal(f"{folder}/sweep.json is damaged. Resume its jobs one by one.") from None

    def add(self, name: str, cfg: Config, subfolder: str, hydra: dict[str, Any]) -> Job:
        """Makes the job's folder. It belongs to the sweep once `save` has been called."""
        job = Job(name, RunFolder(self.folder.path / subfolder))
        shutil.rmtree(job.folder.inputs, ignore_errors=True)
        cfg.tracking.uri = self.manifest["tracking"]["uri"]  # A search may go on from elsewhere.
        job.folder.create(
            cfg, name=name, hydra=hydra, working_folder=self.manifest["working_folder"]
        )
        self.jobs.append(job)
        self.manifest["jobs"].append({"name": name, "folder": subfolder})
        return job

    def save(self) -> None:
        write_json(self.folder.sweep, self.manifest)

    def ready(self, job: Job, cores: int | None) -> None:
        """Tell a job its share of the cores and its parent run, just before it starts."""
        tags = {"mlflow.runName": job.name}
        if self.parent_run_id:
            tags["mlflow.parentRunId"] = self.parent_run_id
        write_json(job.folder.origin, read_json(job.folder.origin) | {"cores": cores, "tags": tags})
        job.folder.summary.unlink(missing_ok=True)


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
