"""What the learners of a run compute together. Each makes the same calls, in the same order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


class Ranks:
    """The learners, as one of them sees them. This base class is a learner that is alone."""

    rank = 0
    size = 1

    @property
    def leads(self) -> bool:
        """Learner 0 evaluates, logs and writes the checkpoints."""
        return self.rank == 0

    def sum_(self, tensor: Tensor) -> Tensor:
        """`tensor` itself, which then holds the sum of every learner's."""
        return tensor

    def stack(self, tensor: Tensor) -> Tensor:
        """Every learner's, along a new first axis."""
        return tensor[None]

    def totals(self, *counts: int) -> list[int]:
        """The sum of each count over the learners."""
        return list(counts)

    def each(self, count: int) -> list[int]:
        """Every learner's, in their order."""
        return self.totals(*(count * (rank == self.rank) for rank in range(self.size)))

    def any(self, flag: bool) -> bool:
        return bool(self.totals(flag)[0])

    def all(self, flag: bool) -> bool:
        return not self.any(not flag)

    def gather(self, item: T) -> list[T]:
        """Every learner's, in their order. It must be picklable."""
        return [item]

    def to_leader(self, item: T) -> list[T]:
        """For the leader, the others' items. For those, nothing."""
        return []

    def from_leader(self, item: T) -> T:
        return item

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """For writing files: all wait for the last, and an `OSError` in one is raised in all."""
        problem = None
        try:
            yield
        except OSError as error:
            problem = error
        for problem in filter(None, self.gather(problem)):  # noqa: B020
            raise problem

    @contextlib.contextmanager
    def pooling(self) -> Iterator[None]:
        """Meanwhile a `Normaliser` takes in every learner's rows at each `update`."""
        before = _pooling.set(self)
        try:
            yield
        finally:
            _pooling.reset(before)


ALONE = Ranks()
_pooling = ContextVar("pooling", default=ALONE)


def pooled_over() -> Ranks:
    return _pooling.get()
