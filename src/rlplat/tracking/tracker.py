"""Records a run on disk at once, and delivers it to MLflow from a thread, whenever MLflow can."""

from __future__ import annotations

import contextlib
import itertools
import logging
import re
import threading
import uuid
from pathlib import Path
from typing import Any

from rlplat.config.migration import upgrade_flat
from rlplat.storage.atomic import read_json, write_json
from rlplat.storage.folder import RunFolder
from rlplat.tracking import journal, store
from rlplat.tracking.uri import HIDDEN, reveal, scrub

from mlflow.entities import Metric, Param, RunTag  # isort: skip  (after `store` has set MLflow up)

log = logging.getLogger(__name__)

DELIVERY_SECONDS = 5.0
PATIENCE_SECONDS = 30.0
"""The longest that a run's start or end waits for MLflow."""
METRICS_A_CALL = 1000
_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}


class Tracker:
    """What MLflow is still owed is kept in `tracking.json`, so another process can deliver it."""

    def __init__(self, folder: RunFolder, uri: str, experiment: str) -> None:
        self.uri, self._folder, self._experiment = uri, folder, experiment
        self._journal = journal.Journal(folder.metrics)
        self._state: dict[str, Any] = {"params": {}, "tags": {}, "files": [], "status": "running"}
        with contextlib.suppress(ValueError):
            self._state |= read_json(folder.tracking)
        if self._state.get("experiment") != experiment:
            self._aim_at_new_run()
        self._client: Any = None
        self._sent: dict[str, Any] = {}
        self._lock = threading.RLock()
        self._wake, self._tried = threading.Event(), threading.Event()
        self._closing = self.failing = False
        self._thread = threading.Thread(target=self._keep_delivering, name="mlflow", daemon=True)

    @property
    def run_id(self) -> str | None:
        """None until MLflow has been reached."""
        return self._state["run_id"]

    def identity(self) -> dict[str, Any]:
        """What finds this run in MLflow again. Checkpoints keep it, in case the state is lost."""
        return {key: self._state[key] for key in ("run_id", "token", "experiment")}

    def owes_something(self) -> bool:
        """Whether a run that has started is not yet wholly in MLflow, with how it ended."""
        return bool(self._state["params"]) and not self._state.get("settled")

    def start(self, params: dict[str, Any], tags: dict[str, str]) -> None:
        self.add_params(params)
        self._update(status="running", settled=False, tags=self._state["tags"] | tags)
        self._thread.start()
        self._tried.wait(PATIENCE_SECONDS)

    def add_params(self, params: dict[str, Any]) -> None:
        """MLflow never changes a param, so one that a resume changed is a tag `resumed.KEY`."""
        first, tags = dict(self._state["params"]), dict(self._state["tags"])
        current = upgrade_flat(first)
        for key, value in params.items():
            key, text = re.sub(r"[^\w /.-]", "_", key)[:240], str(value)[:6000]
            if current.get(key, text) != text or f"resumed.{key}" in tags:
                tags[f"resumed.{key}"] = text
            first.setdefault(key, current.get(key, text))
        self._update(params=first, tags=tags)

    def log(self, step: int, seconds: float, metrics: dict[str, float]) -> None:
        self._journal.append(step, seconds, metrics)

    def tag(self, tags: dict[str, str]) -> None:
        if not tags.items() <= self._state["tags"].items():
            self._update(tags=self._state["tags"] | tags)

    def upload(self, file: Path) -> None:
        """Keep a file of the run folder as an artifact, under the same relative path."""
        with self._lock:
            name = str(file.relative_to(self._folder.path))
            self._update(files=list(dict.fromkeys([*self._state["files"], name])))

    def conclude(self, summary: dict[str, Any], patience: float | None = None) -> dict[str, Any]:
        """The summary is saved first, since MLflow may keep us waiting."""
        self._folder.save_summary(summary)
        self.upload(self._folder.summary)
        self.close(summary["status"], patience)
        if summary["mlflow_run_id"] != self.run_id:
            summary = summary | {"mlflow_run_id": self.run_id}
            self._folder.save_summary(summary)
        return summary

    def close(self, status: str, patience: float | None = None) -> None:
        """Waits for MLflow at most `patience` seconds, by default `PATIENCE_SECONDS`."""
        self._update(status=status, settled=False)
        if self._thread.ident is None:
            self._thread.start()
        self._closing = True
        self._wake.set()
        self._thread.join(PATIENCE_SECONDS if patience is None else patience)
        if self.failing or self._thread.is_alive():
            log.warning(
                "MLflow does not have all of this run yet. Nothing is lost.\n"
                "When it is back, deliver the rest with: rlplat resume %s",
                self._folder,
            )
        else:
            self._update(settled=True)

    def _aim_at_new_run(self) -> None:
        folder = self._folder
        files = (folder.config, folder.last, folder.best, *folder.inputs.glob("*"))
        self._state |= {"experiment": self._experiment, "run_id": None, "delivered": 0}
        self._state["files"] = [str(file.relative_to(self._folder.path)) for file in files]
        self._state["token"] = uuid.uuid4().hex

    def _update(self, **changes: Any) -> None:
        with self._lock:
            self._state |= changes
            with contextlib.suppress(OSError):  # On a full disk, memory still has it.
                write_json(self._folder.tracking, self._state)

    def _keep_delivering(self) -> None:
        while True:
            last_round = self._closing
            try:
                self._deliver()
            except Exception as error:
                self._complain(error)
            else:
                if self.failing:
                    log.info("MLflow is back, and has caught up.")
                self.failing = False
            self._tried.set()
            if last_round:
                return
            self._wake.wait(DELIVERY_SECONDS)

    def _complain(self, error: Exception) -> None:
        if not self.failing:
            cause = scrub(str(error), self.uri).strip().partition("\n")[0][:160]
            if HIDDEN in reveal(self.uri):
                cause = "its password is never saved, so set MLFLOW_TRACKING_PASSWORD"
            log.warning(
                "Cannot write to MLflow at %s: %s\n"
                "The run goes on, and its metrics are kept on disk.",
                *(self.uri, cause),
            )
        self.failing = True

    def _deliver(self) -> None:
        client = self._client = self._client or store.connect(self.uri)
        wanted = dict(self._state)
        run_id = self._find_run()
        if any(wanted[part] != self._sent.get(part) for part in ("params", "tags")):
            params = [Param(*item) for item in wanted["params"].items()]
            client.log_batch(run_id, [], params, [RunTag(*item) for item in wanted["tags"].items()])
            self._sent |= {"params": wanted["params"], "tags": wanted["tags"]}
        self._deliver_metrics(run_id)
        for name in self._state["files"]:
            self._deliver_file(run_id, name)
        if wanted["status"] != self._sent.get("status"):
            if wanted["status"] == "running":
                client.update_run(run_id, status="RUNNING")
            else:
                client.set_terminated(run_id, _STATUS[wanted["status"]])
            self._sent["status"] = wanted["status"]

    def _find_run(self) -> str:
        """A token marks the run, so that one made just before a kill is found, not made twice."""
        client = self._client
        if self.run_id and not self._sent:
            try:
                if client.get_run(self.run_id).info.lifecycle_stage == "deleted":
                    client.restore_run(self.run_id)
            except store.MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                with self._lock:
                    self._aim_at_new_run()
        if self.run_id is None:
            experiment, token = (
                store.experiment_id(client, self.uri, self._experiment),
                self._state["token"],
            )
            tags = self._state["tags"] | {"rlplat.token": token}
            found = client.search_runs([experiment], f"tags.`rlplat.token` = '{token}'")
            self._update(
                run_id=(found or [client.create_run(experiment, tags=tags)])[0].info.run_id
            )
        return str(self.run_id)

    def _deliver_metrics(self, run_id: str) -> None:
        entries, end = journal.read(self._folder.metrics, self._state["delivered"])
        metrics = (
            Metric(name, value, entry["time"], entry["step"])
            for entry in entries
            for name, value in entry["metrics"].items()
        )
        while batch := list(itertools.islice(metrics, METRICS_A_CALL)):
            self._client.log_batch(run_id, batch)  # MLflow ignores rows that it already has.
        if entries:
            self._update(delivered=end)

    def _deliver_file(self, run_id: str, name: str) -> None:
        file, parent = self._folder.path / name, Path(name).parent
        version = file.exists() and file.stat().st_mtime_ns
        if version:
            self._client.log_artifact(run_id, str(file), str(parent) if parent.name else None)
        with self._lock:
            if version == (file.exists() and file.stat().st_mtime_ns):
                self._update(files=[other for other in self._state["files"] if other != name])
