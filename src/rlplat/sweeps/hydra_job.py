"""What makes a sweep's job a Hydra job in its own process: its config, and Hydra's callbacks."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf, open_dict

from rlplat.runs.compose.internals import Callbacks, result_of
from rlplat.runs.compose.jobs import describe_job, hydra_callbacks, run_as_job
from rlplat.runs.compose.resolving import resolved
from rlplat.storage import approvals
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder
from rlplat.system.imports import search_also
from rlplat.system.secrets import variables_in

log = logging.getLogger(__name__)

OWN_FACTS = ("job.num", "job.id", "job.override_dirname", "overrides.task", "runtime.choices")
"""The keys under `hydra` in which a job differs from its sweep. Its `origin.json` keeps them."""


def facts_of(composed: DictConfig) -> dict[str, Any]:
    values = {key: OmegaConf.select(composed.hydra, key) for key in OWN_FACTS[:2]}
    plain: Any = OmegaConf.to_container(composed.hydra)
    for key in OWN_FACTS[2:]:
        group, name = key.split(".")
        values[key] = plain[group][name]
    return values


def acts_on_jobs(master: DictConfig) -> bool:
    """Whether anything under `hydra` changes what a job does, so that a resume needs it too."""
    hydra = master.hydra
    return bool(hydra.callbacks or hydra.job.env_set or hydra.job.chdir or hydra.output_subdir)


def _holds_secrets(master: DictConfig) -> bool:
    return bool(variables_in(resolved(master.hydra, "callbacks", "hydra.callbacks")))


class HydraJob:
    """Made once for a sweep, and sent to each job.

    It holds bytes, because a class from the working folder can be unpickled only once that folder
    is on the job's import path.
    """

    def __init__(self, master: DictConfig, callbacks: Callbacks, working_folder: Path) -> None:
        self._master, self._working_folder = pickle.dumps(master), working_folder
        self._trust = approvals.current()
        self._callbacks: bytes | None = None
        hydra: Any = OmegaConf.to_container(master.hydra)
        self.variables = variables_in([hydra["callbacks"], hydra["job"]["env_set"]])
        """Those that a job on another machine needs, beside those of its own settings."""
        if _holds_secrets(master) and not master.hydra.launcher._target_.endswith(".BasicLauncher"):
            return  # A launcher may write this to disk, so each job builds its own callbacks.
        try:
            self._callbacks = cloudpickle.dumps(callbacks)
        except Exception as error:
            log.warning(
                "hydra.callbacks cannot be pickled (%s), so each job builds its own.", error
            )

    def run(
        self, folder: RunFolder, task: Callable[[], Any], job_id: str | None, leads: bool
    ) -> Any:
        """Returns or raises as `task` does. `job_id` is a launcher's, where it has its own.

        Of a job's several processes, only the one that `leads` calls callbacks or writes files.
        """
        approvals.inherit(self._trust)
        if self._trust.everything or approvals.is_own_folder(self._working_folder):
            search_also(self._working_folder)
        setup_globals()
        composed = pickle.loads(self._master)
        with open_dict(composed):
            for key in [key for key in composed if key != "hydra"]:
                del composed[key]
            composed.merge_with(folder.read_config())
        stored = read_json(folder.origin).get("hydra", {})  # It may be someone else's.
        facts = {key: stored[key] for key in (*OWN_FACTS, "sweep.subdir") if key in stored}
        facts["runtime.output_dir"] = str(folder.path)
        describe_job(composed, facts | ({"job.id": job_id} if job_id else {}))
        if not leads:
            describe_job(composed, {"output_subdir": None})
            callbacks = Callbacks()
        elif self._callbacks is None:
            callbacks = hydra_callbacks(composed, self._working_folder)
        else:
            callbacks = pickle.loads(self._callbacks)
        return result_of(run_as_job(task, composed, callbacks))
