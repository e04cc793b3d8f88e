"""Replay that some ranks saved, divided again among another number of them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.spec import Arrays, EnvSpec
from rlplat.storage.upgrades.progress import upgraded_rows


def rows_for(
    envs: range, each: int, saved: list[dict[str, Any]], folder: Path, spec: EnvSpec, most: int
) -> Iterator[Arrays]:
    """The last `most` rows of these of the run's environments, as `Replay.append` takes them.

    `saved` has the state of every earlier rank's replay, which held `each` environments.
    """
    holders = range(envs.start // each, (envs.stop - 1) // each + 1)
    mine = slice(envs.start - holders.start * each, envs.stop - holders.start * each)
    stacks = {f"obs/{key}": x.shape[0] for key, x in spec.obs.items() if x.stacked}
    count = saved[0]["count"]
    first = max(0, count - most)
    whole_from = first and first + max(stacks.values(), default=1) - 1
    streams = [_rows(folder, saved[holder]["chunks"], first) for holder in holders]
    for number, parts in enumerate(zip(*streams, strict=True), first):
        row = {name: np.concatenate([part[name] for part in parts])[mine] for name in parts[0]}
        row |= {name: row[name][:, :, None] for name in stacks}
        if number < whole_from:  # The older frames of its stacks are gone.
            row["valid"][:] = False
        if number == count - 1:  # Its episodes restart, so it is only the view after their end.
            row["valid"][:], row["done"][:] = False, True
        yield row


def _rows(folder: Path, chunks: list[Any], first: int) -> Iterator[Arrays]:
    for start, end, name in chunks:
        with np.load(folder / name, allow_pickle=False) as file:
            chunk = dict(upgraded_rows(file))
        for index in range(max(0, first - start), end - start):
            yield {key: values[index] for key, values in chunk.items()}
