"""Progress through the work that comes before a sweep's first job."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
FIRST_SECONDS, LONGEST_SECONDS = 1.0, 10.0


class Steps:
    """Says how far it is after a second, and then less and less often."""

    def __init__(self, what: str, total: int) -> None:
        self._what, self._total = what, total
        self._said, self._pause = time.monotonic(), FIRST_SECONDS

    def reach(self, done: int) -> None:
        if time.monotonic() - self._said >= self._pause:
            log.info("  %s: %s of %s", self._what, f"{done:,}", f"{self._total:,}")
            self._said, self._pause = time.monotonic(), min(2 * self._pause, LONGEST_SECONDS)


def counted(what: str, items: Collection[T]) -> Iterator[T]:
    steps = Steps(what, len(items))
    for done, item in enumerate(items):
        steps.reach(done)
        yield item


def so_many_jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"
