"""Running a task as a Hydra job, with `hydra.callbacks` and `hydra.job` honoured."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, run_job
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from rlplat.errors import Refusal
from rlplat.runs.compose.internals import Callbacks
from rlplat.runs.compose.resolving import resolved
from rlplat.system.imports import search_also


def describe_job(composed: DictConfig, facts: dict[str, Any]) -> None:
    """Sets keys under `hydra`, such as `job.num`, where `${hydra:…}` finds them."""
    with read_write(composed.hydra), open_dict(composed.hydra):
        for key, value in facts.items():
            OmegaConf.update(composed.hydra, key, value, merge=False)
    HydraConfig.instance().set_config(composed)


def hydra_callbacks(composed: DictConfig, working_folder: Path) -> Callbacks:
    if composed.hydra.callbacks:
        search_also(working_folder)
    try:
        return Callbacks(composed)
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise Refusal(
            f"One of hydra.callbacks cannot be built: {cause}\n"
            "Check its _target_ and arguments, and run from the folder that holds its file."
        ) from None


def job_environment(composed: DictConfig) -> dict[str, str]:
    """`hydra.job.env_set`, in which only `${oc.env:…}` is left for Hydra to resolve."""
    try:
        return dict(resolved(composed.hydra.job, "env_set", "hydra.job.env_set"))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise Refusal(f"{error.full_key} cannot be resolved: {cause}") from None


def run_as_job(task: Callable[[], Any], composed: DictConfig, callbacks: Callbacks) -> JobReturn:
    """Runs `task` in `hydra.runtime.output_dir`, between `on_job_start` and `on_job_end`."""
    # Hydra reads these from a copy of its own node, in which `${seed}` would not resolve.
    describe_job(composed, {"job.env_set": job_environment(composed)})
    version.setbase(None)  # In a job's own process too, or Hydra would change the working folder.
    no_loader: Any = None
    return run_job(
        task_function=lambda _: task(),
        config=composed,
        job_dir_key="hydra.runtime.output_dir",
        job_subdir_key=None,
        hydra_context=HydraContext(no_loader, callbacks),
        configure_logging=False,
    )
