"""Connecting to MLflow, quietly, and finding what it holds."""

from __future__ import annotations

import contextlib
import logging
import os
from pathlib import Path

from filelock import FileLock

from rlplat.errors import Refusal, suggest
from rlplat.tracking.uri import database_of, reveal, scrub

# MLflow reads these at import. Retrying is the tracker's job, on its own thread.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}.items():
    os.environ.setdefault(_name, _value)

from mlflow import MlflowClient  # noqa: E402
from mlflow.entities import Run  # noqa: E402
from mlflow.exceptions import MlflowException  # noqa: E402

for _name in ("mlflow", "alembic", "urllib3"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def connect(uri: str) -> MlflowClient:
    """MLflow does not lock a SQLite file while it makes the tables, so first runs would race."""
    database = database_of(uri)
    if database is None:
        return MlflowClient(reveal(uri))
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{database}.lock"):
        if not database.exists():
            # Made aside, so that a kill never leaves a store with half of its tables.
            _make_tables(database.with_name(f"{database.name}.{os.getpid()}.new")).rename(database)
        return MlflowClient(uri)


def _make_tables(path: Path) -> Path:
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import create_engine

    path.unlink(missing_ok=True)
    engine = create_engine(f"sqlite:///{path}")
    _initialize_tables(engine)
    engine.dispose()
    return path


def experiment_id(client: MlflowClient, uri: str, name: str) -> str:
    """Makes the experiment if need be. A SQLite store keeps its artifacts beside its file."""
    found = client.get_experiment_by_name(name)
    if found is None:
        database = database_of(uri)
        with contextlib.suppress(MlflowException):  # Another job may have just made it.
            client.create_experiment(name, database and (database.parent / "mlartifacts").as_uri())
        found = client.get_experiment_by_name(name)
    if found is None:
        raise ValueError(f"MLflow does not accept the experiment name {name}")
    if found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
    return str(found.experiment_id)


def existing(uri: str) -> MlflowClient:
    """For reading: a mistyped path must not become a new, empty store."""
    database = database_of(uri)
    if database and not database.is_file():
        raise Refusal(
            f"There is no MLflow store at {database}.\n"
            "Run this from the folder that you trained in, or set MLFLOW_TRACKING_URI."
        )
    return connect(uri)


def runs_of(client: MlflowClient, experiment: str) -> list[Run]:
    names = {found.name: found.experiment_id for found in client.search_experiments()}
    if experiment not in names:
        raise Refusal(f"MLflow has no experiment {experiment}. {suggest(experiment, names)}")
    page = client.search_runs([names[experiment]])
    runs = list(page)
    while page.token:
        page = client.search_runs([names[experiment]], page_token=page.token)
        runs += page
    return runs


def download_checkpoint(uri: str, run_id: str, folder: Path) -> Path:
    try:
        return Path(existing(uri).download_artifacts(run_id, "checkpoints/last.ckpt", str(folder)))
    except (MlflowException, OSError) as error:
        raise Refusal(
            f"{uri} gives no checkpoint for the run {run_id}: {scrub(str(error), uri)}\n"
            "Check the id and MLFLOW_TRACKING_URI, or give the run's folder."
        ) from None
