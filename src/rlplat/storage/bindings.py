"""What an environment is made from beside its settings and its code, as digests.

A script can hand it values through a partial function, a closure or a global, and a setting can
name a data file. Two runs that differ in those are not of one task.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from rlplat.config.secret_hashes import slow_hash
from rlplat.envs.module_variables import writes
from rlplat.system.credentials import says_secret

BOUND = "the values that make the environment"
_OF_ONE_RUN = re.compile(r"seed|(^|[._])(log|logs|out|output|save|record|results?|render)([._]|$)")
"""Names of what differs between runs of one task, or of files that an environment writes."""
_PLAIN = (bool, int, float, str, bytes, PurePath, np.generic, types.NoneType)
Named = Iterator[tuple[str, Any]]


def digests_of(makers: Iterable[Any], kwargs: Mapping[str, Any], source: str) -> dict[str, str]:
    """By `BOUND`, and by the setting of each data file.

    Args:
        makers: The callables that make the environment, and dicts of values that it is given.
        kwargs: The settings that it is given, by their dotted keys.
        source: Its code. Of a script's options, only those that this mentions count.
    """
    bound = dict(_Bindings(source).of_all(makers))
    digests = {
        name: digest
        for name, value in {**bound, **kwargs}.items()
        if not _OF_ONE_RUN.search(name.lower()) and (digest := _of_file(value))
    }
    if bound:  # The hash is slow, since a value may be a secret under an innocent name.
        digests[BOUND] = slow_hash(repr(sorted(bound.items())).encode(), BOUND)
    return digests


def _of_file(value: Any) -> str | None:
    if isinstance(value, str | PurePath):
        with contextlib.suppress(OSError, ValueError):
            if Path(value).is_file():
                with Path(value).open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None


class _Bindings:
    def __init__(self, source: str) -> None:
        self._source, self._words = source, set(re.findall(r"\w+", source))
        self._seen: set[int] = set()

    def of_all(self, makers: Iterable[Any]) -> Named:
        for maker in makers:
            if isinstance(maker, dict):
                yield from self._entries("", maker.items())
            elif callable(maker):
                yield from self._values("env", maker)

    def _entries(self, outer: str, entries: Iterable[tuple[Any, Any]]) -> Named:
        for name, value in entries:
            if not (_OF_ONE_RUN.search(str(name).lower()) or says_secret(str(name), str(value))):
                yield from self._values(f"{outer}.{name}".lstrip("."), value)

    def _values(self, name: str, value: Any) -> Named:
        if isinstance(value, _PLAIN):
            yield name, value
        elif isinstance(value, np.ndarray):
            yield name, hashlib.sha256(value.tobytes()).hexdigest()
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            yield from self._entries(name, self._parts(value))

    def _parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(value, list | tuple):
            return enumerate(value)
        if isinstance(value, functools.partial):
            return [("func", value.func), *enumerate(value.args), *value.keywords.items()]
        if isinstance(value, types.FunctionType):
            return [(name, x) for name, x in _reached_by(value) if not writes(self._source, name)]
        if isinstance(value, type):
            own = vars(value).items() if value.__module__ == "__main__" else ()
            return [(name, x) for name, x in own if callable(x) or not name.startswith("_")]
        if isinstance(value, argparse.Namespace | types.SimpleNamespace) or (
            dataclasses.is_dataclass(value)
        ):
            value = getattr(value, "__dict__", {})
        if isinstance(value, Mapping):
            return [(key, x) for key, x in value.items() if str(key) in self._words]
        return ()


def _reached_by(function: types.FunctionType) -> Named:
    """What its source does not show: a script's globals, and an inner function's variables."""
    with contextlib.suppress(ValueError):  # A closure's variable may be unset.
        reached = inspect.getclosurevars(function)
        if function.__module__ == "__main__":
            yield from reached.globals.items()
        if "<" in function.__qualname__:
            yield from reached.nonlocals.items()
            parameters = inspect.signature(function).parameters.values()
            yield from ((x.name, x.default) for x in parameters if x.default is not x.empty)
