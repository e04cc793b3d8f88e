"""Callbacks' own state, in checkpoints that hold only tensors and plain data."""

from __future__ import annotations

import collections
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from rlplat.callbacks.base import RunCallback

log = logging.getLogger(__name__)

KIND = "__rlplat_kind__"
_FACTORIES = {kind.__name__: kind for kind in (dict, float, int, list, set)}
_DECODERS: dict[str, Any] = {
    "array": lambda values, dtype: np.array(values, dtype),
    "scalar": lambda value, dtype: np.dtype(dtype).type(value),
    "deque": collections.deque,
    "set": set,
    "counter": collections.Counter,
    "ordered": collections.OrderedDict,
    "default": lambda name, items: collections.defaultdict(_FACTORIES[name], items),
    "path": Path,
}


def encode(item: Any) -> Any:
    """Raises `TypeError` for what only a pickle could hold."""
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufU":
        kind = "array" if isinstance(item, np.ndarray) else "scalar"
        return {KIND: kind, "parts": [item.tolist(), item.dtype.str]}
    if item is None or type(item) in (bool, int, float, str, bytes) or torch.is_tensor(item):
        return item
    if isinstance(item, dict):
        return _encode_dict(item)
    if type(item) in (list, tuple):
        return type(item)(map(encode, item))
    if isinstance(item, collections.deque):
        return {KIND: "deque", "parts": [encode(list(item)), item.maxlen]}
    if isinstance(item, set):
        return {KIND: "set", "parts": [encode(list(item))]}
    if isinstance(item, Path):
        return {KIND: "path", "parts": [str(item)]}
    raise TypeError(f"it holds a {type(item).__name__}, and not only tensors and plain data")


def _encode_dict(item: dict[Any, Any]) -> Any:
    plain = {_key(key): encode(value) for key, value in item.items()}
    if isinstance(item, collections.defaultdict):
        for name, factory in _FACTORIES.items():
            if item.default_factory is factory:
                return {KIND: "default", "parts": [name, plain]}
        raise TypeError(f"it holds a defaultdict of other than {', '.join(_FACTORIES)}")
    if isinstance(item, collections.Counter | collections.OrderedDict):
        kind = "counter" if isinstance(item, collections.Counter) else "ordered"
        return {KIND: kind, "parts": [plain]}
    return plain


def _key(key: Any) -> Any:
    """A NumPy number finds the same entry as the Python one that it equals."""
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    return key.item() if isinstance(key, np.generic) else encode(key)


def decode(item: Any) -> Any:
    if isinstance(item, dict):
        if KIND in item:
            return _DECODERS[item[KIND]](*decode(item["parts"]))
        return {key: decode(value) for key, value in item.items()}
    return type(item)(map(decode, item)) if type(item) in (list, tuple) else item


def encode_each(parts: dict[str, Any], quietly: bool = False) -> dict[str, Any]:
    """One part that cannot be saved must not cost the checkpoint."""
    encoded = {}
    for name, part in parts.items():
        try:
            encoded[name] = encode(part)
        except TypeError as error:
            if not quietly:
                log.warning("The state of %s is left out of the checkpoint: %s.", name, error)
    return encoded


def guard_saving(owner: Callback | LightningModule) -> None:
    """A hook that raises while a checkpoint is gathered costs its own part, and not the weights."""
    is_callback, told = isinstance(owner, Callback), set()

    def guarded(hook: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return hook(*arguments)
        except Exception as error:
            if hook not in told:
                told.add(hook)
                log.warning(
                    "%s raised %s: %s\nA checkpoint is saved without its part while it does.",
                    *(hook.__qualname__, type(error).__name__, error),
                )
            return {}

    for name in ("on_save_checkpoint", "state_dict")[: 1 + is_callback]:
        hook = getattr(owner, name)
        setattr(owner, name, functools.wraps(hook)(functools.partial(guarded, hook)))


class Restoring(RunCallback):
    """Does for hooks and callbacks what Lightning does when it is given a checkpoint."""

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["callback_metrics"] = dict(trainer.callback_metrics)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.run.saved is None:
            return
        saved = decode(self.run.saved)
        trainer.callback_metrics.update(saved.get("callback_metrics", {}))
        module.on_load_checkpoint(saved)
        before = saved["config"]["callbacks"]
        changed = {
            key
            for name, settings in self.cfg.callbacks.items()
            for key, value in (settings or {}).items()
            if (before.get(name) or {}).get(key) != value
        }
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            callback.on_load_checkpoint(trainer, module, saved)
            if state := saved.get("callbacks", {}).get(callback.state_key):
                # A state may repeat an argument, as EarlyStopping's does with its patience.
                given = {
                    key: vars(callback)[key] for key in changed & state.keys() & {*vars(callback)}
                }
                callback.load_state_dict(state | given)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.run.saved = None  # It may be large.
