"""What Slurm says of a sweep's jobs. It asks `squeue`, which needs no accounting."""

from __future__ import annotations

import logging
import os
import subprocess

from rlplat.sweeps.sweep import Job, Sweep

log = logging.getLogger(__name__)

FORGOTTEN = "no longer listed"
ENDED = {FORGOTTEN, "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"}
ENDED |= {"NODE_FAIL", "BOOT_FAIL", "DEADLINE"}


def states(sweep: Sweep) -> dict[Job, str]:
    """Of the jobs that have a Slurm id. Empty while Slurm does not answer."""
    jobs = [job for job in sweep.jobs if job.slurm_id]
    if not jobs:
        return {}
    command = ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "-o", "%i %T"]
    if clusters := sweep.manifest.get("slurm_clusters"):
        command.append(f"--clusters={clusters}")
    unfiltered = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        lines = subprocess.check_output(command, env=unfiltered, text=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("Cannot ask Slurm about the jobs: %s", error)
        return {}
    listed = dict(line.partition(" ")[::2] for line in lines.splitlines())
    return {job: listed.get(str(job.slurm_id), FORGOTTEN) for job in jobs}


def find_queued(sweep: Sweep) -> list[Job]:
    """The jobs that Slurm still has, waiting or running. The others lose their ids."""
    known = states(sweep)
    for job in sweep.jobs:
        if known.get(job, FORGOTTEN) in ENDED:
            job.slurm_id = None
    return [job for job in sweep.jobs if job.slurm_id]


def cancel_command(jobs: list[Job]) -> str:
    arrays = dict.fromkeys(str(job.slurm_id).partition("_")[0] for job in jobs)
    return f"scancel {' '.join(arrays)}"
