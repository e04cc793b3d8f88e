"""MLflow's own UI, on loopback, opened on the runs."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from urllib.parse import urlsplit

from rlplat.errors import Refusal, RunFailed
from rlplat.tracking import store
from rlplat.tracking.uri import database_of, reveal, scrub

HOST = "127.0.0.1"
USUAL_PORT = 5000
STARTUP_SECONDS = 120


def runs_page(uri: str) -> str:
    """The newest run's experiment. Without the query, the UI opens on a page that shows no runs."""
    with store.reading(uri) as client:
        experiments = [found.experiment_id for found in store.experiments(client)]
        newest = client.search_runs(experiments, max_results=1)
    experiment = newest[0].info.experiment_id if newest else experiments[0]
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning"


def server_address(uri: str) -> str | None:
    """Where a store that is itself a server shows its UI."""
    parts = urlsplit(reveal(uri))
    if parts.scheme not in ("http", "https"):
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with socket.socket() as trial, contextlib.suppress(OSError, OverflowError):
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((HOST, port))
            return int(trial.getsockname()[1])
    raise Refusal(f"Port {wanted} cannot be used. Leave out --port, and a free one is chosen.")


@contextlib.contextmanager
def serving(uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yields once the server answers, and ends it afterwards."""
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.address(uri),  # Any user could read an argument.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # nine more processes, and 1.5 GB
    }
    if database := database_of(uri):
        settings["MLFLOW_ARTIFACTS_DESTINATION"] = (
            (database.parent / "mlartifacts").absolute().as_uri()
        )
    with tempfile.TemporaryFile("w+") as output:
        server = subprocess.Popen(
            [*command, "--workers", "1"],
            env=os.environ | settings,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RunFailed(f"MLflow's server did not start:\n{scrub(output.read(), uri)}")
                time.sleep(0.2)
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _answers(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{HOST}:{port}/health", timeout=2):
            return True
    except OSError:
        return False
