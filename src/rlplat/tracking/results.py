"""A result that trained nothing, such as a tournament's, as one MLflow run."""

from __future__ import annotations

import logging
import threading
import time
from pathlib import Path
from typing import Any

from rlplat.tracking import names, store, tags, tracker

from mlflow.entities import Metric, Param  # isort: skip  (after `store` has set MLflow up)

log = logging.getLogger(__name__)


def log_result(
    uri: str,
    experiment: str,
    name: str,
    params: dict[str, Any],
    metrics: dict[str, float],
    files: list[Path],
    succeeded: bool,
) -> str | None:
    """The run's id. A store that fails, or keeps us waiting, costs only a warning."""
    made: list[str] = []
    problems = [f"it took more than {tracker.PATIENCE_SECONDS:g} s"]

    def deliver() -> None:
        try:
            client, now = store.connect(uri), int(time.time() * 1000)
            place = store.experiment_id(client, uri, experiment)
            run = client.create_run(place, tags=tags.provenance() | tags.named(name, {}))
            made.append(run_id := run.info.run_id)
            status, keys = "FAILED", names.param_names(list(params))
            try:
                client.log_batch(
                    run_id,
                    [Metric(names.acceptable(key), x, now, 0) for key, x in metrics.items()],
                    [Param(keys[key], names.as_value(x)) for key, x in params.items()],
                )
                for file in files:
                    client.log_artifact(run_id, str(file))
                status = "FINISHED" if succeeded else status
            finally:
                client.set_terminated(run_id, status)
            problems.clear()
        except Exception as error:
            problems.append(store.cause_of(error, uri))

    thread = threading.Thread(target=deliver, name="mlflow", daemon=True)
    with store.retrying():
        thread.start()
        thread.join(tracker.PATIENCE_SECONDS)
    for problem in problems[-1:]:
        log.warning("Cannot write to MLflow at %s: %s\nThe result itself is whole.", uri, problem)
    return made[0] if made else None
