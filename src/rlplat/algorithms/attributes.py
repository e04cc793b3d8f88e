"""Saves the numbers that a user's algorithm keeps in plain attributes, such as a KL penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_SET_BY_THE_RUN = ("training", "bf16", "observes")


class PlainAttributes:
    """Only what has changed is saved, so a constant that the user edits takes its new value."""

    def __init__(self, algorithm: nn.Module) -> None:
        self._owners = {
            path: module
            for path, module in algorithm.named_modules()
            if not type(module).__module__.startswith(("rlplat.", "torch."))
        }
        self._at_first = self._values()

    def _values(self) -> dict[str, Any]:
        return {
            f"{path}.{name}": _plain(value)
            for path, module in self._owners.items()
            for name, value in vars(module).items()
            if isinstance(value, int | float | np.number | Tensor) and name not in _SET_BY_THE_RUN
        }

    def state_dict(self) -> dict[str, Any]:
        values = self._values().items()
        return {key: x for key, x in values if not _same(x, self._at_first.get(key))}

    def load_state_dict(self, saved: dict[str, Any], device: torch.device) -> None:
        for key, value in saved.items():
            path, _, name = key.rpartition(".")
            if (owner := self._owners.get(path)) is not None:
                old = vars(owner).get(name)
                if isinstance(value, Tensor) and isinstance(old, Tensor) and old.requires_grad:
                    old.detach().copy_(value)  # An optimiser may hold it.
                elif isinstance(value, Tensor):
                    setattr(owner, name, value.to(getattr(old, "device", device), copy=True))
                else:
                    setattr(owner, name, value)


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.item() if isinstance(value, np.number) else value


def _same(now: Any, then: Any) -> bool:
    if isinstance(now, Tensor) or isinstance(then, Tensor):
        return type(now) is type(then) and now.device == then.device and torch.equal(now, then)
    return bool(now == then)
