"""Shows how far a long step of a comparison has come."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from rich.progress import track

from rlplat.system.console import err

log = logging.getLogger(__name__)
T = TypeVar("T")

LINE_SECONDS = 10.0


def with_progress(items: Collection[T], doing: str) -> Iterator[T]:
    """A bar on a terminal, and elsewhere a line now and then. `doing` is such as "Reading runs"."""
    if err.is_terminal:
        yield from track(items, doing, console=err, transient=True)
        return
    printed = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - printed > LINE_SECONDS:
            printed = time.monotonic()
            log.info("%s: %d of %d.", doing, done, len(items))
        yield item
