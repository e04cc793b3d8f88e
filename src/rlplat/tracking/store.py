"""Connecting to MLflow, quietly, and finding what it holds."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from sqlalchemy import create_engine
from sqlalchemy.exc import SQLAlchemyError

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
        artifacts = (database.parent / "mlartifacts").as_uri() if database else None
        with contextlib.suppress(MlflowException):  # Another job may have just made it.
            client.create_experiment(name, artifacts)
        found = client.get_experiment_by_name(name)
    if found is None:
        raise ValueError(f"MLflow does not accept the experiment name {name}")
    if found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
    return str(found.experiment_id)


@contextlib.contextmanager
def reading(uri: str) -> Iterator[MlflowClient]:
    """A mistyped path must not become a new, empty store."""
    database = database_of(uri)
    if database and not database.is_file():
        raise Refusal(
            f"There is no MLflow store at {database}.\n"
            "Run this from the folder that you trained in, or set MLFLOW_TRACKING_URI."
        )
    try:
        yield connect(uri)
    except (MlflowException, SQLAlchemyError, ImportError) as error:
        cause = scrub(str(error), uri).partition("\n")[0][:200]
        raise Refusal(f"Cannot read from {uri}: {cause}") from None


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


def download_run(uri: str, run_id: str, folder: Path) -> Path:
    """Fetches the last checkpoint and the run's input files, laid out as in its own folder."""
    with reading(uri) as client:
        listed = [
            *client.list_artifacts(run_id, "checkpoints"),
            *client.list_artifacts(run_id, "inputs"),
        ]
        if "checkpoints/last.ckpt" not in [file.path for file in listed]:
            raise Refusal(
                f"The MLflow run {run_id} has no checkpoint. Give one run's id, or its folder."
            )
        for file in listed:
            if file.path != "checkpoints/best.ckpt":
                fetched = Path(client.download_artifacts(run_id, file.path, str(folder)))
                place = folder / Path(file.path).parent.name / fetched.name
                place.parent.mkdir(exist_ok=True)
                fetched.replace(place)
    return folder
