"""A real MLflow server on loopback."""

import contextlib

from rlplat.tracking import ui


@contextlib.contextmanager
def mlflow_server(database, port=0):
    port = ui.free_port(port)
    with ui.serving(f"sqlite:///{database}", port):
        yield f"http://{ui.HOST}:{port}"
