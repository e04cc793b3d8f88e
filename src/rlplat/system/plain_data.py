"""Containers and arrays as the tensors and plain data that a checkpoint may hold."""

from __future__ import annotations

import collections
from pathlib import Path
from typing import Any

import numpy as np
import torch

KIND = "__rlplat_kind__"
_FACTORIES = {kind.__name__: kind for kind in (dict, float, int, list, set)}
_DECODERS: dict[str, Any] = {
    "array": lambda values, dtype: np.array(values, dtype),
    "bytes": lambda data, dtype, shape: (
        np.frombuffer(data.cpu().numpy(), dtype).reshape(shape).copy()
    ),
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
    if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
        data = torch.from_numpy(item.flatten().view(np.uint8))
        return {KIND: "bytes", "parts": [data, item.dtype.str, list(item.shape)]}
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
