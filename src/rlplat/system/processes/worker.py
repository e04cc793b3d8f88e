"""A worker process: it builds one service, then answers calls to that service's methods.

It is started as `python -m rlplat.system.processes.worker`, not by `multiprocessing`, so it
never imports the user's script again, and works the same under a notebook, Ray or Slurm.
"""

from __future__ import annotations

import faulthandler
import gc
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from multiprocessing.connection import Connection

from rlplat.errors import RlplatError, RunFailed
from rlplat.system import heartbeat
from rlplat.system.imports import collector_paused
from rlplat.system.processes.arena import Arena
from rlplat.system.processes.parent import end_with_parent
from rlplat.system.streams import forgiving_output

SIGTERM_GRACE = 4.0
"""Seconds. A scheduler signals every process at once, and the main one stops within fewer."""


def _on_sigterm(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    timer = threading.Timer(SIGTERM_GRACE, os.kill, (os.getpid(), number))
    timer.daemon = True
    timer.start()


def serve(channel: Connection) -> None:
    sys.path[:], layout, descriptor, number = pickle.loads(channel.recv_bytes())
    arrays = Arena(layout, descriptor).arrays
    heartbeat.send_to(arrays.pop(heartbeat.BEATS)[number].data)
    with collector_paused():
        service = pickle.loads(channel.recv_bytes())(arrays)
    gc.freeze()  # What has been built so far stays, so the collector need not look at it again.
    channel.send_bytes(pickle.dumps((True, None)))
    try:
        while request := pickle.loads(channel.recv_bytes()):
            method, arguments = request
            channel.send_bytes(pickle.dumps((True, getattr(service, method)(*arguments))))
    finally:
        service.close()


def main() -> None:
    descriptor, parent, crash_log = map(int, sys.argv[1:])
    end_with_parent(parent, by_kernel=True)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):  # meant for the run as a whole
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _on_sigterm)
    faulthandler.enable(crash_log, all_threads=False)
    faulthandler.register(signal.SIGUSR1, crash_log, all_threads=False)
    warnings.simplefilter("ignore")  # The probe has shown the environment's warnings once.
    channel = Connection(descriptor)
    try:
        with forgiving_output():
            serve(channel)
    except RlplatError as error:
        channel.send_bytes(pickle.dumps((False, RunFailed(str(error)))))
    except Exception:
        if os.getppid() == parent:
            channel.send_bytes(pickle.dumps((False, traceback.format_exc())))


if __name__ == "__main__":
    main()
