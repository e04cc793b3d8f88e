"""What each step does to a few numbers, where a call to NumPy would cost more than the work."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

FEW = 64


def count(flags: np.ndarray) -> int:
    return flags.tobytes().count(1)


def copier(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Callable[[], None]:
    """A function that copies the second of each pair of like, contiguous arrays into the first."""
    views = [(_bytes(target), _bytes(source)) for target, source in pairs if target.size]

    def copy() -> None:
        for target, source in views:
            target[:] = source

    return copy


def clearer(arrays: Iterable[np.ndarray]) -> Callable[[], None]:
    return copier((array, np.zeros_like(array)) for array in arrays)


def finite_check(arrays: list[np.ndarray]) -> Callable[[], bool]:
    """A function that says whether all that these contiguous arrays then hold is finite."""
    is_few = [0 < x.size <= FEW and x.dtype == np.float32 for x in arrays]
    few = [_bytes(x).cast("f") for x, small in zip(arrays, is_few, strict=True) if small]
    many = [x for x, small in zip(arrays, is_few, strict=True) if not small]

    def check() -> bool:
        # Floats cannot overflow a sum that is made in doubles.
        return math.isfinite(sum(map(sum, few))) and all(map(is_finite, many))

    return check


def is_finite(values: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # quicker than all()


def _bytes(array: np.ndarray) -> memoryview:
    return array.data.cast("B")
