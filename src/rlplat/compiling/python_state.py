"""Walks all that a user's code can reach, so that a graph follows it or is not made.

Whatever is not understood is refused: an iterator, a clock, a file, an object written in C.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import sys
import types
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlplat.compiling import NotCompilable
from rlplat.compiling.assumptions import CONTAINERS, Assumptions
from rlplat.compiling.users_code import is_known, name_of

MOST_VALUES = 2_000
"""Each is compared before every update."""
IMMUTABLE = (
    *(int, float, complex, str, bytes, range, slice, enum.Enum, PurePath, np.generic, np.dtype),
    *(types.NoneType, types.EllipsisType, torch.dtype, torch.device, torch.memory_format),
)
STATELESS_LIBRARIES = {
    *("rlplat", "torch", "numpy", "math", "operator", "_operator", "functools", "_functools"),
    *("itertools", "collections", "contextlib", "copy", "dataclasses", "typing", "builtins"),
}
REACHING_BUILTINS = ("eval", "exec", "globals", "input", "open", "__import__")
FUNCTIONS_IN_C = (types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc)


class PythonState:
    """Collects the user's functions as they run. `follow` then notes what they can read."""

    def __init__(self) -> None:
        self._ran: dict[types.CodeType, tuple[dict[str, Any], str]] = {}
        self._reached: set[types.CodeType] = set()
        self._classes: set[type] = set()

    def __bool__(self) -> bool:
        return bool(self._ran)

    def entering(self, frame: types.FrameType) -> None:
        self._ran[frame.f_code] = frame.f_globals, name_of(frame)

    def follow(self, assumptions: Assumptions, watched: Collection[object]) -> None:
        """Of the objects that are `watched`, only the attributes that were read count."""
        self._assumptions, self._seen = assumptions, {id(x): x for x in watched}
        for label, value in list(assumptions.values()):
            self._value(value, label)
        for owner in watched:
            self._class(type(owner))
        for code, (names, _) in self._ran.items():
            self._code(code, names)
        for code, (_, where) in self._ran.items():
            if code not in self._reached:  # Its object or its closure is then unknown too.
                raise NotCompilable(
                    f"{where} is called as a hook, or in a way that is not followed"
                )

    def _code(self, code: types.CodeType, names: dict[str, Any]) -> None:
        self._reached |= {x for x in code.co_consts if isinstance(x, types.CodeType)}
        mentioned = {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}
        for step in dis.get_instructions(code):
            name = step.argval
            if step.opname == "IMPORT_NAME" and name in sys.modules:
                self._value(sys.modules[name], f"the module {name}", mentioned)
            elif step.opname.endswith("_GLOBAL"):
                if name in REACHING_BUILTINS and name not in names:
                    raise NotCompilable(f"{code.co_qualname} calls {name}(), which no graph would")
                if name in names or not hasattr(builtins, name):
                    self._slot(names, name, f"the global {name}", mentioned)

    def _slot(self, holder: Any, name: str, label: str, mentioned: Collection[str] = ()) -> None:
        self._assumptions.expect(holder, name, label)
        self._value(holder.get(name), label, mentioned)

    def _value(self, value: Any, label: str, mentioned: Collection[str] = ()) -> None:
        """`mentioned` has the names by which the code might look into a module."""
        if isinstance(value, types.ModuleType):
            return self._module(value, label, mentioned)
        if isinstance(value, (*IMMUTABLE, Tensor)) or id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        if max(len(self._seen), len(self._assumptions)) > MOST_VALUES:
            raise NotCompilable(f"the loss reaches {label}, which holds too much to follow")
        if isinstance(value, type) and not is_known(value.__module__):
            return self._class(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return self._assumptions.expect_contents(value, label)
        for part in self._parts(value, label):
            self._value(part, label)
        return None

    def _parts(self, value: Any, label: str) -> Iterable[Any]:
        if isinstance(value, CONTAINERS):
            self._assumptions.expect_contents(value, label)
        if isinstance(value, (tuple, frozenset, *CONTAINERS)):
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.FunctionType):
            return self._function(value, label)
        if isinstance(value, (type, *FUNCTIONS_IN_C)):
            if _is_stateless(getattr(value, "__module__", None) or "builtins"):
                return [getattr(value, "__self__", None)]
        elif type(value).__module__ == "rlplat.spec":
            return ()
        elif _keeps_all_in_attributes(type(value)):
            self._class(type(value))
            return [vars(value)]
        elif callable(value) and _is_stateless(getattr(value, "__module__", "")):
            return ()
        kind = getattr(value, "__name__", type(value).__name__)
        raise NotCompilable(f"the loss reaches {label} ({kind}), whose state no graph can follow")

    def _function(self, function: types.FunctionType, label: str) -> Iterable[Any]:
        home = function.__globals__.get("__name__")
        if is_known(home):
            if not _is_stateless(str(home)):
                raise NotCompilable(f"the loss reaches {label} ({home}), which no graph would call")
            return [vars(function).get("__wrapped__")]
        if function.__code__ not in self._ran:
            return ()
        self._reached.add(function.__code__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._slot(_Cell(cell), name, f"the closure's {name}")
        return function.__defaults__, function.__kwdefaults__, vars(function)

    def _module(self, module: types.ModuleType, label: str, mentioned: Collection[str]) -> None:
        if _is_stateless(module.__name__):
            return
        if is_known(module.__name__) or not mentioned:
            raise NotCompilable(f"the loss reaches {label}, whose state no graph can follow")
        for name in sorted(vars(module).keys() & mentioned):
            inner = f"{module.__name__}.{name}"
            self._slot(vars(module), name, inner, [x for x in mentioned if x != name])

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if is_known(base.__module__) or base in self._classes:
                continue
            self._classes.add(base)
            for name, value in (attributes := vars(base)).items():
                if isinstance(value, staticmethod | classmethod):
                    self._value(value.__func__, name)
                elif isinstance(value, property):
                    self._value(value.fget, name)
                elif isinstance(value, functools.cached_property):
                    self._value(value.func, name)
                elif isinstance(value, types.FunctionType):
                    self._value(value, name)
                elif not name.startswith(("__", "_abc")) and not hasattr(value, "__get__"):
                    self._slot(attributes, name, f"{base.__name__}.{name}")


class _Cell:
    """A closure's variable, read as an entry of a dict is."""

    def __init__(self, cell: types.CellType) -> None:
        self._cell = cell

    def get(self, name: str) -> Any:
        return self._cell.cell_contents


def _is_stateless(module: str) -> bool:
    return module.partition(".")[0] in STATELESS_LIBRARIES


def _keeps_all_in_attributes(kind: type) -> bool:
    """As an instance of a plain Python class does."""
    plain = (
        base in (object, types.SimpleNamespace)
        or (("__slots__" not in vars(base) or not vars(base)["__slots__"]) and _in_python(base))
        for base in kind.__mro__
    )
    return all(plain) and kind.__dictoffset__ != 0


def _in_python(kind: type) -> bool:
    immutable_type = 1 << 8
    return not kind.__flags__ & immutable_type
