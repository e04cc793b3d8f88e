"""What Slurm says of a sweep's jobs. It asks `squeue`, which needs no accounting."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator

from rlplat.errors import Refusal
from rlplat.sweeps.sweep import Job, Sweep

FORGOTTEN = "no longer listed"
ENDED = {FORGOTTEN, "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"}
ENDED |= {"NODE_FAIL", "BOOT_FAIL", "DEADLINE"}
_OUT_OF_MEMORY = re.compile(
    r"^(slurmstepd|\[[^]\n]+\] error:).*(oom.kill|exceeded (job )?memory limit)"
    r"|^srun: error: .*: Out Of Memory$",
    re.IGNORECASE | re.MULTILINE,
)
"""Older versions start such a line with the daemon's name, and recent ones with the time."""


def states(sweep: Sweep) -> dict[Job, str]:
    """Of the jobs that have a Slurm id. Refuses if Slurm does not answer."""
    jobs = [job for job in sweep.jobs if job.slurm_id]
    if not jobs:
        return {}
    command = ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "-o", "%i %T"]
    if clusters := sweep.manifest.get("slurm_clusters"):
        command.append(f"--clusters={clusters}")
    unfiltered = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        lines = subprocess.check_output(command, env=unfiltered, text=True, timeout=60)
    except FileNotFoundError:  # The sweep has been moved off its cluster.
        lines = ""
    except (OSError, subprocess.SubprocessError) as error:
        raise Refusal(f"Cannot ask Slurm about the jobs: {error}") from None
    listed = dict(line.partition(" ")[::2] for line in lines.splitlines())
    return {job: listed.get(str(job.slurm_id), FORGOTTEN) for job in jobs}


def find_queued(sweep: Sweep) -> list[Job]:
    """The jobs that Slurm still has, waiting or running. The others lose their ids."""
    try:
        known = states(sweep)
    except Refusal as refusal:
        raise Refusal(
            f"{refusal}\nThey may still be running. Resume when `squeue` answers again."
        ) from None
    for job, state in known.items():
        if state in ENDED:
            job.slurm_id = None
    return [job for job in sweep.jobs if job.slurm_id]


def ran_out_of_memory(state: str, output: str) -> bool:
    """A Slurm that polls for memory, in place of cgroups, says so only in the job's output."""
    said = _OUT_OF_MEMORY.search(output)
    return state == "OUT_OF_MEMORY" or (state != "COMPLETED" and bool(said))


@contextlib.contextmanager
def outside_any_job() -> Iterator[None]:
    """The sweep may itself be Slurm's job, whose memory and cores its own jobs would inherit."""
    inside = "SLURM_JOB_ID" in os.environ
    names = [x for x in os.environ if inside and x.startswith("SLURM_") and x != "SLURM_CONF"]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def cancel_command(jobs: list[Job]) -> str:
    arrays = dict.fromkeys(str(job.slurm_id).partition("_")[0] for job in jobs)
    return f"scancel {' '.join(arrays)}"
