"""What a job asks submitit for: the launcher's settings, and its own demand where they are null."""

from __future__ import annotations

import math
import re
from typing import Any

from rlplat.config import Config
from rlplat.errors import Refusal
from rlplat.sweeps.launchers.demands import GIB, Demand, gpus_of, require_gpus

Settings = dict[str, Any]

WAYS = {
    "cpus_per_task": {"cpus_per_task", "cpus_per_gpu"},
    "mem_gb": {"mem_gb", "mem", "mem_per_cpu", "mem_per_gpu"},
    "gpus_per_node": {"gpus_per_node", "gpus_per_task", "gpus_per_socket", "gpus"},
}
"""The settings, or `additional_parameters`, that say the same. Slurm takes only one of each."""
TASK_OPTIONS = ("nodes", "ntasks", "ntasks_per_node", "ntasks_per_gpu")
_GPU_BINDING = re.compile(r"--(gpus-per-task|tres-per-task|gpu-bind|tres-bind)[= ](\S+)")


def tasks_of(settings: Settings) -> int:
    return int(settings["nodes"] * settings["tasks_per_node"])


def _options(settings: Settings) -> Settings:
    more = settings.get("additional_parameters", {})
    return {key.replace("-", "_"): x for key, x in more.items()}


def given_as(settings: Settings, name: str) -> str | None:
    """The setting, if any, by which the user has said what `name` would."""
    for prefix, given in (("", settings), ("additional_parameters.", _options(settings))):
        ways = WAYS[name] | (
            {"gres"} if "gpu" in name and "gpu" in str(given.get("gres")) else set()
        )
        if found := sorted(key for key in ways if given.get(key) is not None):
            return prefix + found[0]
    return None


def gpus_for(settings: Settings, cfg: Config) -> int:
    """Those that the job will use. Slurm's are not ours to take unless somebody asks for them."""
    asked = given_as(settings, "gpus_per_node") and settings["gpus_per_node"] != 0
    return gpus_of(cfg, cfg.hardware.learners if asked else 0)


def check(settings: Settings, cfg: Config, on_slurm: bool) -> None:
    tasks, learners = tasks_of(settings), cfg.hardware.learners
    for key, count in _options(settings).items():
        if key in TASK_OPTIONS and str(count) != "1":
            raise Refusal(
                f"submitit would not know of the tasks that additional_parameters.{key} starts.\n"
                "Set hydra.launcher.nodes and hydra.launcher.tasks_per_node instead."
            )
    if tasks > 1 and not on_slurm:
        raise Refusal(
            f"submitit_local would run each job {tasks} times over in one folder.\n"
            f"Leave nodes and tasks_per_node at 1. For one shared run, hardware.learners={tasks}."
        )
    if tasks not in (1, learners):
        raise Refusal(
            f"hydra.launcher.nodes and tasks_per_node start {tasks} tasks for each job, and the "
            f"job has hardware.learners={learners}.\n"
            f"Set hardware.learners={tasks}, or leave both at 1, for a job on one node."
        )
    for key, times in (("gpus_per_node", settings["nodes"]), ("gpus_per_task", tasks)):
        if settings.get(key) is not None:
            require_gpus(cfg, settings[key] * times, key)
    if not given_as(settings, "gpus_per_node"):
        require_gpus(cfg, None, "gpus_per_node")
    if settings["tasks_per_node"] > 1 and gpus_for(settings, cfg):
        _refuse_gpu_binding(settings)


def _refuse_gpu_binding(settings: Settings) -> None:
    """Tasks on one host must see each other's GPUs: https://github.com/NVIDIA/nccl/issues/1066."""
    options = (f"--{key.replace('_', '-')}={x}" for key, x in _options(settings).items())
    places = {"additional_parameters": options, "srun_args": settings.get("srun_args") or ()}
    for place, arguments in places.items():
        for name, value in _GPU_BINDING.findall(" ".join(map(str, arguments))):
            on_gpus = "gpu" in name or "gpu" in value
            if on_gpus and not value.endswith("none"):
                raise Refusal(
                    f"{name} in hydra.launcher.{place} hides each learner's GPU from the others "
                    "on its host, and NCCL is known to fail then.\nLeave it out, and set "
                    f"hydra.launcher.gpus_per_node={settings['tasks_per_node']}."
                )


def filled(settings: Settings, demand: Demand) -> Settings:
    nodes, tasks = settings["nodes"], settings["tasks_per_node"]
    if tasks > 1 and settings.get("gpus_per_task"):  # As many GPUs, with none hidden from a task.
        settings = settings | {
            "gpus_per_task": None,
            "gpus_per_node": settings["gpus_per_node"] or settings["gpus_per_task"] * tasks,
        }
    wanted = {
        "cpus_per_task": demand.cores // tasks_of(settings),
        "mem_gb": math.ceil(demand.memory / nodes / GIB),
        "gpus_per_node": demand.gpus // nodes or None,
    }
    return settings | {name: x for name, x in wanted.items() if not given_as(settings, name)}


def srun_args(settings: Settings) -> list[str]:
    """The user's come last, and so win."""
    ours = []
    if cores := settings["cpus_per_task"]:  # From 22.05 to 23.02, srun does not inherit it.
        ours.append(f"--cpus-per-task={cores}")
    if tasks_of(settings) > 1:  # The first learner must outlive the others, to save and requeue.
        ours += ["--kill-on-bad-exit=0", "--wait=0"]
    return [*ours, *(settings.get("srun_args") or ())]
