"""Runs jobs as Ray tasks, with the settings of Hydra's Ray launcher.

The launcher itself cannot join a cluster, and gives up on every job when one dies.
"""

from __future__ import annotations

import contextlib
import os
import signal
from pathlib import Path
from typing import Any

from rlplat import secrets
from rlplat.errors import Refusal
from rlplat.interrupts import Interrupts
from rlplat.sweeps import job
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.pool import POLL_SECONDS, Pool, deaf_children
from rlplat.sweeps.sweep import Job
from rlplat.units import MIB

OWN_RAY = {"address": "local", "_node_ip_address": "127.0.0.1", "object_store_memory": 75 * MIB}
"""For a Ray that the sweep starts. Jobs pass nothing through its store, so that is the least."""


class RayPool(Pool):
    def __init__(self, settings: dict[str, Any], hydra: HydraJob) -> None:
        init = {key: x for key, x in (settings["ray"]["init"] or {}).items() if x is not None}
        options: dict[str, Any] = {"num_returns": 1} | (settings["ray"]["remote"] or {})
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if not (init.get("address") or os.environ.get("RAY_ADDRESS")):
            init = OWN_RAY | init
            # Despite its name, this is what keeps a local Ray on loopback, on Linux too.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        try:
            self._task = ray.remote(**options)(_run)
            with deaf_children(signal.SIGHUP):  # Ray sees to Ctrl-C itself.
                ray.init(**init)
        except Exception as error:
            raise Refusal(
                f"Ray cannot start or be joined: {error}\nCheck hydra.launcher.ray."
            ) from None
        self._ray, self._hydra, self._running = ray, hydra, dict[Any, Job]()
        self.cores = max(1, int(options["num_cpus"])) if options.get("num_cpus") else None

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        for each in jobs:
            variables = {}
            with contextlib.suppress(Refusal):  # The job itself says what is wrong with it.
                variables = secrets.variables_of([each.folder.read_config()])
            task = self._task.remote(each.folder.path, self._hydra, Path.cwd(), variables)
            self._running[task] = each

    def wait(self) -> dict[Job, str]:
        ended, _ = self._ray.wait(list(self._running), timeout=POLL_SECONDS)
        return {self._running.pop(task): self._cause(task) for task in ended}

    def _cause(self, task: Any) -> str:
        try:
            return f"Its task ended with status {self._ray.get(task)}."
        except Exception as error:
            return job.reported("Ray", error)

    def stop(self) -> bool:
        for task in reversed(self._running):  # Those that wait first, or they would start.
            self._ray.cancel(task)  # A running one gets this as Ctrl-C.
        return True

    def close(self) -> None:
        self._ray.shutdown()


def _run(path: Path, hydra: HydraJob, here: Path, variables: dict[str, str]) -> int:
    os.environ.update(variables)
    with contextlib.suppress(OSError):  # A cluster's hosts need share only the sweep's folder.
        os.chdir(here)
    return job.run_quietly(path, hydra)
