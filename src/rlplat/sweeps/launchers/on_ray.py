"""Runs jobs as Ray tasks, with the settings of Hydra's Ray launcher.

The launcher itself cannot join a cluster, and gives up on every job when one dies.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import platform
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.storage.atomic import read_json, write_json
from rlplat.sweeps import job
from rlplat.sweeps.hydra_job import HydraJob
from rlplat.sweeps.launchers.demands import Demands, config_of, gpus_of, require_gpus
from rlplat.sweeps.launchers.gpus import VISIBLE
from rlplat.sweeps.pool import POLL_SECONDS, SHARED_SQLITE, Pool, deaf_children
from rlplat.sweeps.sweep import Job
from rlplat.system import secrets
from rlplat.system.interrupts import Interrupts
from rlplat.system.units import MIB, format_size
from rlplat.tracking.uri import SECRET, database_of

log = logging.getLogger(__name__)

OWN_RAY = {"address": "local", "_node_ip_address": "127.0.0.1", "object_store_memory": 75 * MIB}
"""For a Ray that the sweep starts. Jobs pass nothing through its store, so that is the least."""
NAMES = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}
"""What a task asks for, and what Ray calls that on a host."""
CLAIM = ".ray.json"
"""In a job's folder: the task that last started it, and that task's host."""
RETRIES = 3
LOOK_SECONDS = 2.0


def check(settings: dict[str, Any], cfg: Config) -> None:
    require_gpus(cfg, (settings["ray"]["remote"] or {}).get("num_gpus"), "ray.remote.num_gpus")


class RayPool(Pool):
    def __init__(self, settings: dict[str, Any], hydra: HydraJob) -> None:
        init, options = (_given(settings["ray"][part]) for part in ("init", "remote"))
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._joined = bool(init.get("address") or os.environ.get("RAY_ADDRESS"))
        if not self._joined:
            init = OWN_RAY | init
            # Despite its name, this is what keeps a local Ray on loopback, on Linux too.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        try:
            never_empty: dict[str, Any] = {"num_returns": 1} | options
            self._task = ray.remote(**never_empty)(_run)
            with deaf_children(signal.SIGHUP):  # Ray sees to Ctrl-C itself.
                ray.init(**init)
        except Exception as error:
            raise Refusal(
                f"Ray cannot start or be joined: {error}\nCheck hydra.launcher.ray."
            ) from None
        self._ray, self._hydra, self._running = ray, hydra, dict[Any, Job]()
        self._settings, self._options, self._demands = settings, options, Demands()
        self._asked: dict[Job, dict[str, float]] = {}
        self._looked, self._stopping = time.monotonic(), False
        self._warn = functools.cache(log.warning)

    def cores_for(self, job: Job) -> int:
        check(self._settings, cfg := config_of(job))
        hosts = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if len(hosts) > 1 and database_of(str(cfg.tracking.uri)):
            self._warn(SHARED_SQLITE)
        self._asked[job] = asked = self._ask_for(job, cfg, hosts)
        if not any(all(x <= host.get(NAMES[k], 0) for k, x in asked.items()) for host in hosts):
            problem = (
                f"No host of Ray has {asked['num_cpus']:g} CPUs, {asked['num_gpus']:g} GPUs and "
                f"{format_size(asked['memory'])} of memory for a job."
            )
            fix = "Check hardware.device, hardware.learners and hydra.launcher.ray.remote."
            if not self._joined:
                raise Refusal(f"{problem} {fix}")
            self._warn(f"{problem} It waits for one to join.\n{fix}")
        return max(1, int(asked["num_cpus"]))

    def _ask_for(self, job: Job, cfg: Config, hosts: list[dict[str, float]]) -> dict[str, float]:
        """Cores and memory are cut down to the largest host's, where the job may well still fit."""
        options, working = self._options, [host for host in hosts if host.get("CPU")]
        most = {k: max((x.get(name, 0) for x in working), default=0) for k, name in NAMES.items()}
        gpus = gpus_of(cfg, math.ceil(options.get("num_gpus", most["num_gpus"])))
        cores = max(1, int(options.get("num_cpus", 1)))
        demand = self._demands.in_cluster(job, cfg, gpus, cores, fixed="num_cpus" in options)
        planned = {"num_cpus": demand.cores, "memory": demand.memory}
        planned = {key: min(x, int(most[key]) or x) for key, x in planned.items()}
        return {key: options.get(key, x) for key, x in (planned | {"num_gpus": gpus}).items()}

    def start(self, jobs: list[Job], interrupts: Interrupts) -> None:
        for each in jobs:
            self._asked[each]["max_retries"] = self._options.get("max_retries", RETRIES)
            self._submit(each)

    def _submit(self, each: Job) -> None:
        # A cluster's workers have the variables of whoever started it.
        variables = {k: x for k, x in os.environ.items() if k.startswith(("MLFLOW_", SECRET))}
        needed = [*secrets.variables_in(each.settings), *self._hydra.variables]
        variables |= {name: os.environ[name] for name in needed if name in os.environ}
        variables |= {} if self._asked[each]["num_gpus"] else {VISIBLE: ""}
        task = self._task.options(**self._asked[each])
        self._running[task.remote(each.folder.path, self._hydra, Path.cwd(), variables)] = each

    def wait(self) -> dict[Job, str]:
        ended, _ = self._ray.wait(list(self._running), timeout=POLL_SECONDS)
        causes = {self._running.pop(task): self._cause(task) for task in ended}
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked = time.monotonic()
            causes |= self._leave_lost_hosts()
        return causes

    def _leave_lost_hosts(self) -> dict[Job, str]:
        """Ray waits minutes more for a task whose host it has given up, if that fell silent."""
        lost = {x["NodeID"]: x["NodeManagerAddress"] for x in self._ray.nodes() if not x["Alive"]}
        causes = {}
        for task, each in list(self._running.items()) if lost else ():
            claim = read_json(each.folder.path / CLAIM)
            if claim.get("task") != task.task_id().hex() or claim["node"] not in lost:
                continue
            self._ray.cancel(task, force=True)
            del self._running[task]
            host, asked = lost[claim["node"]], self._asked[each]
            if self._stopping or not asked["max_retries"]:
                causes[each] = f"Ray lost its host, {host}, and it has used up its max_retries."
                continue
            log.warning(
                "The job %s was on %s, which is lost. It goes on elsewhere.", each.name, host
            )
            asked["max_retries"] = max(-1, asked["max_retries"] - 1)  # -1 is for ever.
            self._submit(each)
        return causes

    def _cause(self, task: Any) -> str:
        try:
            return f"Its task ended with status {self._ray.get(task)}."
        except Exception as error:
            return job.reported("Ray", error)

    def stop(self) -> bool:
        self._stopping = True
        for task in reversed(self._running):  # Those that wait first, or they would start.
            self._ray.cancel(task)  # A running one gets this as Ctrl-C.
        return True

    def close(self) -> None:
        self._ray.shutdown()


def _given(settings: dict[str, Any] | None) -> dict[str, Any]:
    return {key: x for key, x in (settings or {}).items() if x is not None}


def _run(path: Path, hydra: HydraJob, here: Path, variables: dict[str, str]) -> int:
    if not path.is_dir():
        raise FileNotFoundError(
            f"The host {platform.node()} has no {path}. Put hydra.sweep.dir on a file system that "
            "every host mounts at the same path."
        )
    os.environ.update(variables)
    with contextlib.suppress(OSError):  # A cluster's hosts need share only the sweep's folder.
        os.chdir(here)
    with _claimed(path / CLAIM):
        status = job.run_quietly(path, hydra)
    if status == 128 + signal.SIGTERM:  # Its host is going down, and Ray retries only the dead.
        os._exit(status)
    return status


@contextlib.contextmanager
def _claimed(file: Path) -> Iterator[None]:
    """On a host that Ray has lost but that still runs, the job saves and makes way for the next."""
    import ray

    context, over = ray.get_runtime_context(), threading.Event()
    claim = {"task": context.get_task_id(), "node": context.get_node_id()}
    write_json(file, claim)

    def watch() -> None:
        while not over.wait(LOOK_SECONDS):
            with contextlib.suppress(OSError):
                if read_json(file) not in ({}, claim):
                    return os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
