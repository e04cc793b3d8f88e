"""Finding code by name: ours, an installed package's, or a file in the working folder."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from rlplat.errors import Refusal

T = TypeVar("T")


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Heavy imports make millions of objects and no garbage: collecting adds a fifth to them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def search_also(folder: Path, first: bool = False) -> None:
    """Let modules in `folder` be imported. Unless it goes `first`, it cannot shadow a library."""
    if str(folder) not in sys.path:
        sys.path.insert(0 if first else len(sys.path), str(folder))
    importlib.invalidate_caches()


def load_module(name: str, setting: str) -> ModuleType:
    """Import `package.module` or `folder/file.py`; `setting` is the key that named it."""
    search_also(Path.cwd())
    if name.endswith(".py"):
        search_also(Path(name).resolve().parent)
        name = Path(name).stem
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise Refusal(
            f"{setting} names the module {name}, which cannot be imported "
            f"({type(error).__name__}: {error}).\n"
            "Install it, or run from the folder that holds its file."
        ) from error


def load_class(path: str, base: type[T], setting: str) -> type[T]:
    """The class at `module.Name`, which must extend `base`: a config cannot call just anything."""
    module, _, name = path.rpartition(".")
    found = getattr(load_module(module, setting), name, None) if module else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise Refusal(
            f"{setting}={path} should be module.ClassName, for a subclass of "
            f"{base.__module__}.{base.__name__}."
        )
    return found
