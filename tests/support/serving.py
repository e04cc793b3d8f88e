"""A registered model behind a real `mlflow models serve`, on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np

from rlplat.tracking import ui
from support.commands import eventually

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def served(model, uri="sqlite:///mlflow.db"):
    """Yields a function from a batch of inputs by name to the outputs by name."""
    port, log = ui.free_port(0), Path("served.log")
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model]
    command += ["--env-manager", "local", "--host", ui.HOST, "--port", str(port)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for uvicorn

    def post(inputs):
        body = json.dumps({"inputs": {name: np.asarray(x).tolist() for name, x in inputs.items()}})
        request = urllib.request.Request(
            f"http://{ui.HOST}:{port}/invocations",
            body.encode(),
            {"Content-Type": "application/json"},
        )
        with _direct.open(request, timeout=30) as response:
            return json.load(response)["predictions"]

    with log.open("w") as output:
        server = subprocess.Popen(
            command,
            env=os.environ | {"MLFLOW_TRACKING_URI": uri, "PATH": path},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        eventually(lambda: server.poll() is not None or ui._answers(port), 180)
        assert server.poll() is None, log.read_text()
        yield post
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
