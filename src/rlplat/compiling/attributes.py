"""The attributes of modules and settings that a trace has read, and that its graph assumes."""

from __future__ import annotations

import contextlib
import copy
import functools
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from rlplat.compiling import NotCompilable
from rlplat.config.types import Settings
from rlplat.seeding import LIGHT, restore_globals, save_globals

CONTAINERS = (list, dict, set, deque)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
TORCHS_OWN = vars(nn.Module()).keys() - {"training"}
MOST_PARTS = 64
Slot = tuple[dict[str, Any], str]
"""An object's attributes, and the name of one."""


def hooks_of(module: nn.Module) -> list[dict[int, Any]]:
    """Each layer's live tables of hooks, which a graph would never call."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return [vars(layer)[kind] for layer in module.modules() for kind in kinds]


def parts_of(value: Any, depth: int = 3) -> Iterator[Any]:
    """The arrays, containers and helper objects within a value, such as a user's controller."""
    if isinstance(value, np.ndarray):
        yield value
        return
    if isinstance(value, (tuple, *CONTAINERS)):
        inner = list(value.values() if isinstance(value, dict) else value)
    elif _is_helper(value):
        inner = list(vars(value).values())
    else:
        return
    yield value
    for each in inner if depth and len(inner) <= MOST_PARTS else ():
        yield from parts_of(each, depth - 1)


def _is_helper(value: Any) -> bool:
    foreign = not type(value).__module__.startswith(("rlplat.", "torch", "lightning", "builtins"))
    return foreign and hasattr(value, "__dict__") and not isinstance(value, nn.Module | Settings)


def with_helpers(module: nn.Module) -> list[Any]:
    """Everything under `module` whose attributes a loss might set."""
    layers = list(module.modules())
    values = [x for layer in layers for name, x in vars(layer).items() if name not in TORCHS_OWN]
    return layers + [part for x in values for part in parts_of(x) if _is_helper(part)]


def _shallow(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, CONTAINERS) else value


def _same(one: Any, other: Any) -> bool:
    """Tensors and arrays are the same only if they are one object."""
    if one is other:
        return True
    if type(one) is not type(other) or isinstance(one, Tensor | np.ndarray):
        return False
    try:
        return bool(one == other)
    except (RuntimeError, ValueError):
        return False


@contextlib.contextmanager
def attributes_kept(owners: Sequence[object]) -> Iterator[list[str]]:
    """Undoes what is done to their attributes meanwhile. Afterwards it names those."""
    before = [{name: (x, _shallow(x)) for name, x in vars(owner).items()} for owner in owners]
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
                if not _same(now.get(name), contents):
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
    """Meanwhile `read(owner, name, value)` is asked what each of their own attributes holds."""
    watched = set(map(id, owners))

    def getattribute(owner: object, name: str) -> Any:
        value = object.__getattribute__(owner, name)
        if id(owner) not in watched or name in TORCHS_OWN or name.startswith("__"):
            return value
        # A default of the class counts too, since the object may come to have its own.
        default = isinstance(getattr(type(owner), name, ()), float | int | str | None)
        own = name in object.__getattribute__(owner, "__dict__")
        return read(owner, name, value) if own or default else value

    kinds: set[Any] = {nn.Module if isinstance(x, nn.Module) else type(x) for x in owners}
    kinds = {kind for kind in kinds if "__getattribute__" not in vars(kind)}
    for kind in kinds:
        kind.__getattribute__ = getattribute
    try:
        yield
    finally:
        for kind in kinds:
            del kind.__getattribute__


class Assumptions:
    """What a graph took for constant, and where its tensors were found."""

    def __init__(self) -> None:
        self._constants: dict[tuple[int, str], tuple[Slot, str, Any]] = {}
        self._arrays: dict[int, tuple[np.ndarray, str, bytes]] = {}
        self._tensors: list[tuple[Slot, int]] = []
        self._slots: list[Slot] = []
        self._expected: list[Any] = []
        self.broken = ""
        """The attribute that was last found changed."""

    def note(self, owner: object, name: str, value: Any) -> None:
        kind = type(owner).__name__
        label = f"a layer or weight of {kind}" if name in TORCHS_OWN else f"{kind}.{name}"
        if isinstance(value, GENERATORS):
            raise NotCompilable(f"draws from {label}, which is not PyTorch's generator")
        if not isinstance(value, Tensor):
            held = vars(owner)
            self._constants[id(owner), name] = ((held, name), label, _shallow(held.get(name)))
            for part in parts_of(value) if name not in TORCHS_OWN else ():
                self._note_part(part, label)

    def _note_part(self, part: Any, label: str) -> None:
        if isinstance(part, np.ndarray):
            self._arrays[id(part)] = (part, label, part.tobytes())
        elif not isinstance(part, tuple):
            contents = part if isinstance(part, CONTAINERS) else vars(part)
            self._constants[id(part), ""] = (({"": contents}, ""), label, _shallow(contents))

    def bind(
        self, modules: Sequence[nn.Module], holders: list[dict[str, Any]], inputs: list[Tensor]
    ) -> None:
        """Code may put another tensor in an input's place, as in `self.beta = 2 * self.beta`."""
        for module in modules:
            holders = [*holders, vars(module), module._buffers]
            for name in filter(vars(module).get, ("_modules", "_parameters")):
                self.note(module, name, vars(module)[name])
        for holder in holders:
            for name, value in holder.items():
                self._tensors += [((holder, name), i) for i, x in enumerate(inputs) if x is value]
        self._slots = [slot for slot, _, _ in self._constants.values()]
        self._expected = [value for _, _, value in self._constants.values()]

    def hold(self, inputs: list[Tensor]) -> bool:
        """Also puts replaced tensors into `inputs`."""
        for (holder, name), number in self._tensors:
            new, old = holder.get(name), inputs[number]
            if new is not old:
                if not isinstance(new, Tensor) or _layout(new) != _layout(old):
                    self.broken = name
                    return False
                inputs[number] = new
        for array, label, then in self._arrays.values():
            if array.tobytes() != then:
                self.broken = label
                return False
        now = [holder.get(name) for holder, name in self._slots]
        if _same(now, self._expected):
            return True
        pairs = zip(now, self._constants.values(), strict=True)
        self.broken = next(label for x, (_, label, then) in pairs if not _same(x, then))
        return False


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device
