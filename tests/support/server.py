"""A real MLflow server on loopback. `mlflow server` would import everything twice over."""

import contextlib
import os
from pathlib import Path

from rlplat.sweeps.launchers import forks
from rlplat.tracking import ui
from support.commands import eventually


def _serve(database, port):
    import uvicorn
    from mlflow.server import constants

    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: f"sqlite:///{database}",
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: database.with_name("mlartifacts").as_uri(),
    }
    uvicorn.run("mlflow.server.fastapi_app:app", host=ui.HOST, port=port)


@contextlib.contextmanager
def mlflow_server(database, port):
    log = Path("server.log").absolute()
    process = forks.start(log, _serve, database, port)
    try:
        eventually(lambda: ui._answers(port) or not process.is_alive(), 120)
        assert process.is_alive(), log.read_text()
        yield
    finally:
        process.kill()
        process.join()
