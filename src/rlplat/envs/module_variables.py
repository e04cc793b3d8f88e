"""The variables of a user's module that other code has set, as in `my_env.SIZE = 9`.

A worker imports the module afresh, and would otherwise make another environment. A stored
run cannot set them, so it records enough to refuse a process in which they differ.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from rlplat.config.secret_hashes import slow_hash
from rlplat.errors import Refusal
from rlplat.system.credentials import says_secret
from rlplat.system.folders import is_users_code

Variables = dict[tuple[str, str], Any]
"""Values, by their module and their name."""
_WRITES = (
    r"\b(global|nonlocal) .*\b{0}\b"
    r"|\b{0}(\.(append|extend|add|pop|update|clear|setdefault)\(|\[.*\] *[-+]?=[^=])"
)


def writes(source: str, name: str) -> bool:
    """Whether this code changes the variable itself, as it would a count of episodes."""
    return bool(re.search(_WRITES.format(re.escape(name)), source))


def set_from_outside(names: Iterable[str]) -> Variables:
    """In those of these modules that are the user's, and in those of theirs that they import."""
    modules = [sys.modules[name] for name in names if name in sys.modules]
    modules += [x for each in modules for x in vars(each).values() if isinstance(x, ModuleType)]
    return {
        (module.__name__, name): value
        for module in dict.fromkeys(modules)
        if _is_users(module)
        for name, value in _changed_literals(module)
    }


def _is_users(module: ModuleType) -> bool:
    first, file = module.__name__.partition(".")[0], vars(module).get("__file__")
    if file is None or first in ("rlplat", "__main__", *sys.stdlib_module_names):
        return False
    return is_users_code(file)


def _changed_literals(module: ModuleType) -> Iterator[tuple[str, Any]]:
    try:
        tree = ast.parse(source := inspect.getsource(module))
    except (OSError, SyntaxError):
        return
    names = (x for x in ast.walk(tree) if isinstance(x, ast.Name))
    stored = [x.id for x in names if isinstance(x.ctx, ast.Store)]
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], written) | ast.AnnAssign(ast.Name(name), _, written):
                if written and stored.count(name) == 1 and not writes(source, name):
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        if repr(now := vars(module)[name]) != repr(ast.literal_eval(written)):
                            yield name, now


def record_of(variables: Variables) -> dict[str, str]:
    """By dotted name. A password or a key may be renewed, and is left out."""
    return {
        f"{module}.{name}": _recorded(value)
        for (module, name), value in variables.items()
        if not (isinstance(value, str | bytes) and says_secret(name, str(value)))
    }


def _recorded(value: Any) -> str:
    """A number as it is, and a hash of anything else, since that may hold a secret."""
    if value is None or isinstance(value, int | float):
        return str(value)
    text = repr(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
    return "#" + slow_hash(re.sub(r" at 0x\w+", "", text).encode(), "constant")


def require_constants(origin: dict[str, Any], load: Callable[[], object] | None) -> list[str]:
    """Refuses unless the constants that a run's script had set have those values now.

    Args:
        origin: The stored run's.
        load: Imports its environment. Without it, only modules that are in use are checked.

    Returns:
        Those that were not checked.
    """
    try:
        recorded = {str(key): str(x) for key, x in origin["code"][-1]["constants"].items()}
    except (LookupError, TypeError, AttributeError):
        return []
    if load and any(key.rpartition(".")[0] not in sys.modules for key in recorded):
        with contextlib.suppress(Refusal):  # It may fail for want of those very values.
            load()
    differing, unchecked = [], []
    for key, then in recorded.items():
        module, _, name = key.rpartition(".")
        now = getattr(sys.modules.get(module), "__dict__", {})
        shown = ascii(key if then.startswith("#") else f"{key} = {then}")[1:-1]
        if not load and module not in sys.modules:
            unchecked.append(shown)
        elif name not in now or _recorded(now[name]) != then:
            differing.append(shown)
    if differing:
        raise Refusal(
            f"The script that trained this run had set {', '.join(differing)}. This process has "
            "other values, so it would play another task.\nWrite the script's values into the "
            "module, or set them in Python before you open the run."
        )
    return unchecked


def with_variables(variables: Variables, pid: int, make: Callable[..., Any], *given: Any) -> Any:
    """Calls `make`. In any other process than `pid`, it first sets the variables."""
    if os.getpid() != pid:
        for (module, name), value in variables.items():
            setattr(importlib.import_module(module), name, value)
    return make(*given)
