"""Shares out this machine's GPUs among a sweep's jobs."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from rlplat.errors import Refusal
from rlplat.sweeps.launchers import forks
from rlplat.sweeps.launchers.demands import Demands, config_of, gpus_of
from rlplat.sweeps.sweep import Job

VISIBLE = "CUDA_VISIBLE_DEVICES"


def free_memory() -> dict[str, int]:
    """Of each GPU that is visible, by the name that `CUDA_VISIBLE_DEVICES` takes."""
    free = forks.ask(_survey).get("free", [])  # Or this process would hold memory on each.
    names = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else map(str, range(len(free)))
    return dict(zip(map(str.strip, names), free, strict=False))


def _survey() -> dict[str, Any]:
    import torch

    from rlplat.system.devices.driver import find_gpus

    def free(index: int) -> int:
        try:
            return torch.cuda.mem_get_info(index)[0]
        except RuntimeError:  # It is too full even to be asked.
            return 0

    return {"free": [free(index) for index in range(find_gpus().usable)]}


class GpuQueue:
    """Jobs wait here, in their order, until there is room for them."""

    def __init__(self, cores: int) -> None:
        """`cores` are each job's."""
        self._cores, self._demands, self._stopped = cores, Demands(), False
        self._waiting: dict[Job, tuple[int, int]] = {}
        self._taken: dict[Job, dict[str, int]] = {}

    @functools.cached_property
    def _free(self) -> dict[str, int]:
        """As it was before the first job that wanted a GPU."""
        return free_memory()

    def add(self, job: Job, count: int | None = None) -> None:
        """By default it gets a GPU for each learner. One that names its own sees them all."""
        self._waiting[job] = 0, 0
        device = job.settings.get("hardware", {}).get("device")
        if count or (count is None and device in ("auto", "cuda") and self._free):
            with contextlib.suppress(Refusal):  # The job itself says what is wrong with it.
                cfg = config_of(job)
                if 0 < (count := count or gpus_of(cfg, len(self._free))) <= len(self._free):
                    self._waiting[job] = count, self._demands.on_each_gpu(job, cfg, self._cores)

    def admit(self) -> Iterator[tuple[Job, dict[str, str]]]:
        """The jobs that can start now, each with the variable that shows it its GPUs."""
        blocked = False
        for job, (count, memory) in () if self._stopped else list(self._waiting.items()):
            chosen = [] if blocked or not count else self._choose(count, memory)
            if count and not chosen:
                blocked = True  # Or small jobs would keep a large one waiting for ever.
                continue
            del self._waiting[job]
            self._taken[job] = dict.fromkeys(chosen, memory)
            yield job, {VISIBLE: ",".join(chosen)} if chosen else {}

    def _choose(self, count: int, memory: int) -> list[str]:
        """Those with the fewest jobs, of those with room.

        A job that can never fit has the largest to itself, so that its preflight can say why.
        """
        loads = {name: [x[name] for x in self._taken.values() if name in x] for name in self._free}
        room = {name: free - sum(loads[name]) for name, free in self._free.items()}
        memory = min(memory, sorted(self._free.values())[-count])
        fitting = [name for name in room if room[name] >= memory]
        fitting.sort(key=lambda name: (len(loads[name]), -room[name]))
        return fitting[:count] if len(fitting) >= count else []

    def stop(self) -> None:
        self._stopped = True

    def end(self, jobs: list[Job]) -> dict[Job, str]:
        """Takes back their GPUs. Returns those that will now never start, as `Pool.wait` does."""
        for job in jobs:
            del self._taken[job]
        if not self._stopped:
            return {}
        dropped, self._waiting = self._waiting, {}
        return dict.fromkeys(dropped, "It was still waiting for a GPU.")
