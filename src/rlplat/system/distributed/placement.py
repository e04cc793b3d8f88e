"""Who started the learners of a run, and which of them this process is."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from rlplat.errors import Refusal


class Placement(NamedTuple):
    launcher: str
    rank: int
    size: int
    local_rank: int
    local_size: int
    """How many of the learners are on this host."""


def launched() -> Placement | None:
    """None unless this process is one of several that torchrun or srun started."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        place = Placement("torchrun", *(int(env[name]) for name in names))
    elif "SLURM_STEP_NUM_TASKS" in env:
        names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NODEID")
        rank, size, local_rank, node = (int(env[name]) for name in names)
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])  # 2(x3),1
        tasks = [int(count) for count, times in runs for _ in range(int(times or 1))]
        place = Placement("srun", rank, size, local_rank, tasks[node])
    else:
        return None
    return place if place.size > 1 else None


def forget_launcher() -> None:
    """For a process that only descends from one of theirs, such as a job of a Ray under srun."""
    for name in ("TORCHELASTIC_RUN_ID", "SLURM_STEP_NUM_TASKS"):
        os.environ.pop(name, None)


def placement(learners: int) -> Placement | None:
    """None if this process should run the run itself, and start any other learners."""
    place = launched()
    if place is None or learners == 1:  # Each process then has a run of its own.
        return None
    if place.size != learners:
        raise Refusal(
            f"{place.launcher} has started {place.size} processes, and the run has "
            f"hardware.learners={learners}.\nSet hardware.learners={place.size}, or start "
            f"{learners} processes."
        )
    return place


def local_ranks(learners: int) -> int:
    """How many of a run's learners are on this host."""
    place = placement(learners)
    return place.local_size if place else learners
