"""Gets an entry of Gymnasium's or PettingZoo's registry to a worker."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import cloudpickle

from rlplat.system.imports import load_module
from rlplat.system.seeding import global_generators


def import_task(module: str) -> ModuleType:
    """What a module draws as it is imported, such as a maze, is the same in every process."""
    with contextlib.nullcontext() if module in sys.modules else global_generators(0):
        return load_module(module, "env.id")


@dataclass
class Registered:
    """Builds `game(cfg, entry, purpose)`, and can be pickled where that entry cannot.

    The entry itself is sent if it can be, so one made in a script or a notebook arrives. Otherwise
    the worker imports the module that made it, and calls `find` with its id.
    """

    game: Callable[..., Any]
    cfg: Any
    entry: Any
    find: Callable[[str], Any]

    def __call__(self, purpose: str, *batch: int) -> Any:
        return self.game(self.cfg, self.entry, purpose, *batch)

    def __reduce__(self) -> tuple[Any, ...]:
        module, sent = self.cfg.id.rpartition(":")[0], None
        try:
            sent = cloudpickle.dumps(self.entry)
        except (TypeError, RuntimeError, ValueError, pickle.PicklingError):
            module = module or getattr(self.entry.entry_point, "__module__", "__main__")
            if module == "__main__":
                raise
        return _arrive, (self.game, self.cfg, self.find, module, self.entry.id, sent)


def _arrive(
    game: Any, cfg: Any, find: Callable[[str], Any], module: str, name: str, sent: bytes | None
) -> Registered:
    if module:
        import_task(module)
    return Registered(game, cfg, pickle.loads(sent) if sent else find(name), find)
