"""The process that holds pysc2: it answers calls to one `Session` until its channel closes."""

from __future__ import annotations

import contextlib
import importlib
import random
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from rlplat.system.processes.parent import end_with_parent

QUITTING_SECONDS = 1
"""For an idle session to see its channel close, and tidy up."""


def make_pysc2_importable() -> None:
    shuffle: Any = random.shuffle
    # Its palettes are shuffled with a second argument, which Python 3.11 no longer takes.
    vars(random)["shuffle"] = lambda items, _=None: shuffle(items)
    importlib.import_module("pysc2.lib.colors")
    # Its window is never opened, and would need pygame and scikit-video.
    sys.modules["pysc2.lib.renderer_human"] = ModuleType("renderer_human")


def serve(channel: Connection) -> None:
    make_pysc2_importable()
    from rlplat.envs.adapters.sc2.session import Session

    with contextlib.closing(Session(**channel.recv())) as session:
        while True:
            method, arguments = channel.recv()
            try:
                reply = True, getattr(session, method)(*arguments)
            except Exception as error:
                reply = False, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
            channel.send(reply)


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    end_with_parent(parent, QUITTING_SECONDS)
    # A scheduler signals every process at once, and the run still has its last steps to take.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with contextlib.suppress(EOFError, BrokenPipeError, ConnectionResetError):
        serve(Connection(descriptor))


if __name__ == "__main__":
    main()
