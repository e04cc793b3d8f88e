"""Starts and calls the process that holds pysc2, whose protobuf MLflow and ONNX cannot share."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import rlplat

CLOSING_SECONDS = 10
OUTPUT_SHOWN = 2000
"""Bytes from the end of what pysc2 and the game have printed."""


class Pysc2Error(RuntimeError):
    """pysc2 raised an exception, or its process ended."""


class Pysc2Process:
    """`call` runs a method of the `Session` that `settings` build there."""

    def __init__(self, build: Path, game: Path | None, settings: dict[str, Any]) -> None:
        path = [str(build), str(Path(rlplat.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python",
            "OPENBLAS_NUM_THREADS": "1",
            "no_proxy": "127.0.0.1",  # where the game listens
            "SC2PATH": str(game or ""),
        }
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._channel, theirs = Pipe()
        with theirs:
            server = ["rlplat.envs.adapters.sc2.server", str(theirs.fileno()), str(os.getpid())]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-X", "faulthandler", "-m", *server],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Its group then holds the game too, and misses Ctrl-C.
                env=os.environ | variables,
            )
            self._channel.send(settings)

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._channel.send((method, arguments))
            succeeded, answer = self._channel.recv()
        except (EOFError, OSError):
            status = self._end()
            how = f"status {status}" if status >= 0 else signal.Signals(-status).name
            raise Pysc2Error(f"pysc2's process ended with {how}.{self._printed()}") from None
        if not succeeded:
            raise Pysc2Error(f"{answer}{self._printed()}")
        return answer

    def _printed(self) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - OUTPUT_SHOWN))
        text = self._output.read().decode(errors="replace").strip()
        return f"\nThe last that pysc2 and the game printed:\n{text}" if text else ""

    def _end(self) -> int:
        """With its channel closed it quits the game. Whatever is then left is killed."""
        self._channel.close()
        if self.process.returncode is None:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(CLOSING_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()

    def close(self) -> None:
        with self._output:
            self._end()
