"""Finds the one MLflow run that a folder is, or makes it."""

from __future__ import annotations

import logging
import platform
import uuid
from typing import Any

from rlplat.tracking import names, store
from rlplat.tracking.ledger import Ledger

log = logging.getLogger(__name__)

PARENT = "mlflow.parentRunId"
TOKEN, LEASE, PLACE = "rlplat.token", "rlplat.lease", "rlplat.place"


class Binding:
    """Each process that writes to a run leaves a lease on it, which its folder also records.

    So a copy finds that the run has gone on without it, even if it cannot see the other folder.
    """

    def __init__(self, client: Any, uri: str, ledger: Ledger) -> None:
        self._client, self._uri, self._ledger = client, uri, ledger
        self._lease = uuid.uuid4().hex
        self._place = names.as_value(f"{platform.node()}:{ledger.folder.path}")

    def run(self, revive: bool) -> Any:
        """The run as it is now, or None if the user deleted it. `revive` restores it then."""
        client, ledger = self._client, self._ledger
        self._delete_again()
        run = self._recorded() or self._searched()
        if run is not None and self._is_anothers(run):
            ledger.branch_from(run.info.run_id)
            run = None
        if run is None:
            return self._created()
        if run.info.run_id != ledger["run_id"]:
            ledger.update(run_id=run.info.run_id, given=None)
        if run.info.lifecycle_stage == "deleted":
            if not revive:
                return None
            self._restore(client.get_experiment(run.info.experiment_id))
            client.restore_run(run.info.run_id)
            log.info("Its MLflow run had been deleted, and is restored, since it trains on.")
        if run.data.tags.get(LEASE) != self._lease:
            ledger.update(leases=[*ledger["leases"], self._lease])
            store.set_tags(client, run.info.run_id, {LEASE: self._lease, PLACE: self._place})
            token = run.data.tags.get(TOKEN, ledger["token"])
            ledger.update(leases=[self._lease], token=token, lost=False)
        return run

    def _recorded(self) -> Any:
        run_id = self._ledger["run_id"]
        run = store.find_run(self._client, run_id) if run_id else None
        if run_id and run is None:
            self._ledger.start_over()
        return run

    def _searched(self) -> Any:
        """By its token. A folder that has lost that too goes by its path."""
        ledger = self._ledger
        experiment = self._client.get_experiment_by_name(ledger["experiment"])
        if experiment is None:
            return None
        if ledger["lost"] != "wholly":
            query = f"tags.`{TOKEN}` = '{ledger['token']}'"
            return next(store.search(self._client, experiment.experiment_id, query), None)
        path = names.as_value(ledger.folder.path)
        like = "".join("_" if c in "'\"\\" else c for c in path)
        runs = store.search(self._client, experiment.experiment_id, f"tags.folder LIKE '{like}'")
        return next((run for run in runs if run.data.tags["folder"] == path), None)

    def _is_anothers(self, run: Any) -> bool:
        ledger, tags = self._ledger, run.data.tags
        if tags.get(PLACE) == self._place:
            return False
        parent, wanted = tags.get(PARENT), ledger["tags"].get(PARENT)
        unedited = parent == (ledger["given"] or {}).get(PARENT)
        has_new_parent = parent and unedited and wanted not in (None, parent)
        if has_new_parent and store.find_run(self._client, parent):
            return True  # It is a job of the sweep that this one's was copied from.
        if ledger["lost"]:
            return ledger.is_also_in(tags.get("folder", str(ledger.folder.path)), run.info.run_id)
        return LEASE in tags and tags[LEASE] not in ledger["leases"]

    def _created(self) -> Any:
        client, ledger = self._client, self._ledger
        experiment = store.experiment(client, self._uri, ledger["experiment"])
        self._restore(experiment)
        ledger.update(leases=[self._lease], lost=False)
        given = {key: x for key, x in ledger["tags"].items() if key in ("mlflow.runName", PARENT)}
        marks = {TOKEN: ledger["token"], LEASE: self._lease, PLACE: self._place}
        run = client.create_run(experiment.experiment_id, tags=given | marks)
        ledger.update(run_id=run.info.run_id, given=given)
        return run

    def _restore(self, experiment: Any) -> None:
        """MLflow restores every run with an experiment, so each is then deleted again."""
        if experiment.lifecycle_stage != "deleted":
            return
        runs = store.search(self._client, experiment.experiment_id)
        deleted = [run.info.run_id for run in runs if run.info.lifecycle_stage == "deleted"]
        self._ledger.update(to_delete=deleted)
        store.restore_experiment(self._client, experiment.experiment_id)
        self._delete_again()
        log.info("The experiment %s had been deleted. Its runs stay so.", experiment.name)

    def _delete_again(self) -> None:
        if deleted := self._ledger["to_delete"]:
            for run_id in deleted:
                run = store.find_run(self._client, run_id)
                if run and run.info.lifecycle_stage != "deleted":
                    self._client.delete_run(run_id)
            self._ledger.update(to_delete=[])
