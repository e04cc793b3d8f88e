"""Reads the `info` of a Gymnasium vector environment: a dict of arrays, or a list of dicts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import Misreport
from rlplat.envs.outcomes import SUCCESS_KEYS, info_at, success_of
from rlplat.spec import MASK


def plain_info(info: Any, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """An array for `is_success`, and for each of `keys` that is there. NaN stands for no value."""
    plain = {}
    for key in keys:
        if (values := rows_at(info, key)) is not None:
            plain[key] = stacked_masks(values) if key == MASK else _numbers(key, values)
    for key in SUCCESS_KEYS:
        if (values := rows_at(info, key)) is not None:
            numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            flags = (
                values if numeric and values.ndim == 1 else [success_of({key: x}) for x in values]
            )
            plain.setdefault("is_success", np.asarray(flags, float))
    return plain


def rows_at(info: Any, key: str) -> Any:
    """Each row's value, with None for a row that has none. None if no row has one."""
    if not isinstance(info, Mapping):
        listed = [info_at(each, key) for each in info]
        return listed if any(value is not None for value in listed) else None
    if key not in info and "." not in key:
        return None
    values = info_at(info, key)
    group, dot, name = key.rpartition(".")
    given = info_at(info, f"{group}{dot}_{name}")  # Gymnasium's flags of the rows that have one
    if values is None or (isinstance(values, Mapping) and key in SUCCESS_KEYS):
        return None
    if isinstance(values, Mapping) or given is None or np.all(given):
        return np.atleast_1d(values) if np.isscalar(values) else values
    return [value if has else None for value, has in zip(values, given, strict=True)]


def stacked_masks(masks: Any) -> np.ndarray:
    """`[rows, options]`. A row that has no mask allows everything."""
    if isinstance(masks, np.ndarray) and masks.dtype != object:
        return masks
    if not isinstance(masks, Sequence | np.ndarray):
        return np.asarray(masks)
    flat = [None if mask is None else np.hstack(mask) for mask in masks]
    example = next((mask for mask in flat if mask is not None), ())
    return np.stack([np.ones(len(example), bool) if mask is None else mask for mask in flat])


def _numbers(key: str, values: Any) -> np.ndarray:
    try:
        if isinstance(values, list):
            blank = np.full(np.shape(next((x for x in values if x is not None), 0)), np.nan)
            values = [blank if value is None else value for value in values]
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise Misreport.by("step", f"info[{key!r}] is not numbers") from None
