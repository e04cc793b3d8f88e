"""Processes that start in milliseconds, forked from a server that has done the imports once.

The server has no threads and no open database, which is what makes forking it safe.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing import forkserver
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

_context = multiprocessing.get_context("forkserver")


def warm_up() -> None:
    """Sets the server importing, and returns at once."""
    _context.set_forkserver_preload(["rlplat.sweeps.preload"])
    forkserver.ensure_running()


def start(output: Path, function: Callable[..., int | None], *arguments: Any) -> BaseProcess:
    """Calls `function` in a new process, which exits with what it returns."""
    warm_up()
    process = _context.Process(target=_child, args=(output, dict(os.environ), function, arguments))
    process.start()
    return process


def _child(
    output: Path, environment: dict[str, str], function: Callable[..., Any], arguments: Any
) -> None:
    os.setsid()  # Signals come from the parent, not from the terminal.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(environment)
    with output.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    threading.Thread(target=_follow_parent, daemon=True).start()
    sys.exit(function(*arguments))


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os.killpg(0, signal.SIGKILL)
