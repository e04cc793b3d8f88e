"""What a graph took for constant, and where its tensors were found."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

CONTAINERS = (list, dict, set, deque)
Slot = tuple[Any, str]
"""Something with a dict's `get`, such as an object's attributes, and a key."""


def snapshot(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, CONTAINERS) else value


def same(one: Any, other: Any) -> bool:
    """Tensors and arrays are the same only if they are one object."""
    if one is other:
        return True
    if type(one) is not type(other) or isinstance(one, Tensor | np.ndarray):
        return False
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(x, other[key]) for key, x in one.items())
    if isinstance(one, list | tuple | deque):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other)


class Assumptions:
    def __init__(self) -> None:
        self._constants: dict[tuple[int, str], tuple[Any, str, str, Any]] = {}
        self._contents: dict[int, tuple[Any, str, Any]] = {}
        self._tensors: list[tuple[Slot, int]] = []
        self._read: list[tuple[str, Any]] = []
        self._classes: dict[type, Any] = {}
        self.broken = ""
        """What was last found changed."""

    def __len__(self) -> int:
        return len(self._contents)

    def expect(self, holder: Any, name: str, label: str) -> None:
        """That `holder.get(name)` stays the object that it is now, or an equal one."""
        self._constants[id(holder), name] = holder, name, label, holder.get(name)

    def expect_contents(self, value: Any, label: str) -> None:
        """That an array or a container is not changed in place."""
        then = value.tobytes() if isinstance(value, np.ndarray) else snapshot(value)
        self._contents[id(value)] = value, label, then

    def note(self, owner: object, name: str) -> None:
        """That an attribute stays, whether it is the object's own or its class's."""
        label = f"{type(owner).__name__}.{name}"
        for holder in (vars(owner), *map(self._attributes_of, type(owner).__mro__)):
            value = holder.get(name)
            if isinstance(value, Tensor) and holder is vars(owner):
                return
            self.expect(holder, name, label)
            if name in holder:
                if isinstance(value, (np.ndarray, *CONTAINERS)):
                    self.expect_contents(value, label)
                self._read.append((label, value))
                return

    def _attributes_of(self, kind: type) -> Any:
        return self._classes.setdefault(kind, vars(kind))

    def values(self) -> Iterator[tuple[str, Any]]:
        """Of the attributes that were noted, each with its label."""
        return iter(self._read)

    def bind(self, modules: Sequence[nn.Module], inputs: list[Tensor]) -> None:
        """Code may put another tensor in an input's place, as in `self.beta = 2 * self.beta`."""
        places = {id(x): number for number, x in enumerate(inputs)}
        for module in modules:
            for holder in (vars(module), module._buffers):
                for name, value in holder.items():
                    if id(value) in places:
                        self._tensors.append(((holder, name), places[id(value)]))

    def hold(self, inputs: list[Tensor]) -> bool:
        """Also puts replaced tensors into `inputs`."""
        for (holder, name), number in self._tensors:
            new, old = holder.get(name), inputs[number]
            if new is not old:
                if not isinstance(new, Tensor) or _layout(new) != _layout(old):
                    self.broken = name
                    return False
                inputs[number] = new
        for value, label, then in self._contents.values():
            if not same(value.tobytes() if isinstance(value, np.ndarray) else value, then):
                self.broken = label
                return False
        for holder, name, label, then in self._constants.values():
            if (now := holder.get(name)) is not then and not same(now, then):
                self.broken = label
                return False
        return True


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device
