"""Finds out which settings some code reads."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from rlplat.config.types import Settings


@contextlib.contextmanager
def reads_of(settings: Settings) -> Iterator[set[str]]:
    """The names of the attributes that are read meanwhile. It slows every read.

    Copying them all, as `dataclasses.asdict` and `replace` do, is not a read.
    """
    names: set[str] = set()
    kind = type(settings)

    def read(self: Any, name: str) -> Any:
        if sys._getframe(1).f_globals.get("__name__") != "dataclasses":
            names.add(name)
        return object.__getattribute__(self, name)

    settings.__class__ = type(kind.__name__, (kind,), {"__getattribute__": read})
    try:
        yield names
    finally:
        settings.__class__ = kind
