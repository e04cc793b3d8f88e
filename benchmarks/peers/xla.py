"""What the peers that are written in JAX share."""

import os
from collections.abc import Iterable
from typing import Any


def keep_to_cores(count: int) -> None:
    """Call it before JAX is imported. XLA sizes its thread pools by the cores that it may use."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])


def count_parameters(train_states: Iterable[Any]) -> int:
    import jax

    return sum(leaf.size for state in train_states for leaf in jax.tree.leaves(state.params))
