"""Watches what a loss does to the attributes of modules and settings."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import nn

from rlplat.compiling.assumptions import same, snapshot
from rlplat.system.seeding import LIGHT, restore_globals, save_globals

TORCHS_OWN = vars(nn.Module()).keys() - {"training"}


def hooks_of(module: nn.Module) -> list[dict[int, Any]]:
    """Each layer's live tables of hooks, which a graph would never call."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return [vars(layer)[kind] for layer in module.modules() for kind in kinds]


@contextlib.contextmanager
def attributes_kept(owners: Sequence[object]) -> Iterator[list[str]]:
    """Undoes what is done to their attributes meanwhile. Afterwards it names those."""
    before = [{name: (x, snapshot(x)) for name, x in vars(owner).items()} for owner in owners]
    changed: list[str] = []
    try:
        yield changed
    finally:
        for owner, kept in zip(owners, before, strict=True):
            now = vars(owner)
            for name in now.keys() - kept.keys():
                if not isinstance(getattr(type(owner), name, None), functools.cached_property):
                    changed.append(f"{type(owner).__name__}.{name}")
                del now[name]
            for name, (value, contents) in kept.items():
                if not same(now.get(name), contents):
                    part = "a buffer of " * (name == "_buffers")
                    changed.append(part + type(owner).__name__ + f".{name}" * (not part))
                    now[name] = value
                    if value is not contents:
                        value.clear()
                        (value.update if isinstance(value, dict | set) else value.extend)(contents)


@contextlib.contextmanager
def generators_kept() -> Iterator[list[str]]:
    """The same for Python's and NumPy's global generators."""
    before = save_globals(LIGHT)
    drawn: list[str] = []
    try:
        yield drawn
    finally:
        drawn += [name for name, state in save_globals(LIGHT).items() if state != before[name]]
        restore_globals({name: before[name] for name in drawn})


@contextlib.contextmanager
def reading(owners: Sequence[object], read: Callable[[object, str, Any], Any]) -> Iterator[None]:
    """Meanwhile `read(owner, name, value)` is asked what each of their attributes holds."""
    watched = set(map(id, owners))

    def getattribute(owner: object, name: str) -> Any:
        value = object.__getattribute__(owner, name)
        if id(owner) not in watched or name in TORCHS_OWN or name.startswith("__"):
            return value
        computed = isinstance(getattr(type(owner), name, None), property)
        return value if computed else read(owner, name, value)

    kinds: set[Any] = {nn.Module if isinstance(x, nn.Module) else type(x) for x in owners}
    kinds = {kind for kind in kinds if "__getattribute__" not in vars(kind)}
    for kind in kinds:
        kind.__getattribute__ = getattribute
    try:
        yield
    finally:
        for kind in kinds:
            del kind.__getattribute__
