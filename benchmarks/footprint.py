"""The time and the peak memory of a command, together with all the processes that it starts."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from timing import run_quietly

SAMPLE_SECONDS = 0.05


class Footprint(NamedTuple):
    seconds: float
    main: int
    """The peak resident bytes of the command's own process."""
    tree: int
    """The peak of the sum over it and its descendants. A shared page counts once for each."""


def resident(processes: Iterable[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def footprint_of(command: Sequence[Any], folder: Path, env: dict[str, str]) -> Footprint:
    """The caller must have no other child process meanwhile."""
    me, main, tree, began = psutil.Process(), 0, 0, time.perf_counter()
    seen: set[psutil.Process] = set()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(run_quietly, command, folder, env)
        while wait([run], SAMPLE_SECONDS).not_done:
            main = max(main, resident(me.children()))
            # Until its exec, a child shows all its parent's memory, so it must be seen twice.
            before, seen = seen, set(me.children(recursive=True))
            tree = max(tree, resident(before & seen))
        run.result()
    return Footprint(time.perf_counter() - began, main, tree)
