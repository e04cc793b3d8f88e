"""What each step does to a few numbers, where a call to NumPy would cost more than the work."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

FEW = 64


def clearer(arrays: Iterable[np.ndarray]) -> Callable[[], None]:
    """A function that fills these contiguous arrays with zeros."""
    views = [(_bytes(array), bytes(array.nbytes)) for array in arrays if array.size]

    def clear() -> None:
        for view, zeros in views:
            view[:] = zeros

    return clear


def finite_check(arrays: list[np.ndarray]) -> Callable[[], bool]:
    """A function that says whether all that these contiguous arrays then hold is finite."""
    is_few = [0 < x.size <= FEW and x.dtype == np.float32 for x in arrays]
    few = [_bytes(x).cast("f") for x, small in zip(arrays, is_few, strict=True) if small]
    many = [x for x, small in zip(arrays, is_few, strict=True) if not small]

    def check() -> bool:
        # Floats cannot overflow a sum that is made in doubles.
        return math.isfinite(sum(map(sum, few))) and all(map(_is_finite, many))

    return check


def _is_finite(values: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # quicker than all()


def _bytes(array: np.ndarray) -> memoryview:
    return array.data.cast("B")
