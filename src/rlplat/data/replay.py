"""A ring of recorded rows, in their native types, with stacked frames stored once."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.data.batches import Groups, gather
from rlplat.spec import Arrays, EnvSpec, Layout, allocate, size_of
from rlplat.storage.atomic import replacing
from rlplat.units import MIB

CHUNK_BYTES = 64 * MIB
"""The most that one saved file holds, which is also the most extra memory that loading takes."""


def replay_layout(spec: EnvSpec, rows: Layout) -> Layout:
    """`rows`, with only the newest frame of each stack."""
    layout = dict(rows)
    for key, field in spec.obs.items():
        if field.stacked:
            shape, dtype = rows[f"obs/{key}"]
            layout[f"obs/{key}"] = ((*shape[:3], *shape[4:]), dtype)
    return layout


class Replay:
    """Rows are numbered from the start of the run; those from `oldest` to `count` are held."""

    def __init__(self, spec: EnvSpec, rows: Layout) -> None:
        layout = replay_layout(spec, rows)
        self.arrays = allocate(layout)
        self.capacity, self.copies = self.arrays["over"].shape
        self.count = 0
        self._stacks = {
            f"obs/{k}": field.shape[0] for k, field in spec.obs.items() if field.stacked
        }
        self._plain = {name: x for name, x in self.arrays.items() if name not in self._stacks}
        self._chunk_rows = max(1, CHUNK_BYTES * self.capacity // size_of(layout))
        self._chunks: list[tuple[int, int, str]] = []

    @property
    def oldest(self) -> int:
        """The first row that can be read, with the earlier frames of its stacks."""
        if self.count <= self.capacity:
            return 0
        return self.count - self.capacity + max(self._stacks.values(), default=1) - 1

    def append(self, row: Arrays) -> None:
        index = self.count % self.capacity
        for name, array in self._plain.items():
            array[index] = row[name]
        for name in self._stacks:
            self.arrays[name][index] = row[name][:, :, -1]
        self.count += 1

    def read(
        self, times: np.ndarray, copies: np.ndarray, groups: Groups, chosen: np.ndarray
    ) -> Arrays:
        """As `gather`, with stacks rebuilt."""
        batch = gather(self._plain, times % self.capacity, copies, groups, chosen)
        for name, depth in self._stacks.items():
            earlier = (times[..., None, None] + np.arange(1 - depth, 1)) % self.capacity
            index = (earlier, copies[:, None, None], groups.slots[chosen][..., None])
            frames, first = self.arrays[name][index], self.arrays["first"][index]
            # A frame belongs to another episode if one began after it.
            starts = first.cumsum(-1)
            frames[starts < starts[..., -1:]] = 0
            batch[name] = frames
        return batch

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the rows that no chunk holds yet. Checkpoints share chunks, which never change."""
        held_from = max(0, self.count - self.capacity)
        self._chunks = [chunk for chunk in self._chunks if chunk[1] > held_from]
        start = self._chunks[-1][1] if self._chunks else held_from
        while start < self.count:
            index = start % self.capacity
            length = min(self.count - start, self.capacity - index, self._chunk_rows)
            name = f"{start:012}_{uuid.uuid4().hex[:8]}.npz"
            rows: dict[str, Any] = {n: x[index : index + length] for n, x in self.arrays.items()}
            with replacing(folder / name) as file:
                np.savez(file, **rows)
            self._chunks.append((start, start + length, name))
            start += length
        return {"count": self.count, "chunks": list(self._chunks)}

    def load(self, folder: Path, saved: dict[str, Any]) -> None:
        self.count, self._chunks = saved["count"], list(saved["chunks"])
        for start, end, name in self._chunks:
            index = start % self.capacity
            with np.load(folder / name, allow_pickle=False) as chunk:
                for key, array in self.arrays.items():
                    array[index : index + end - start] = chunk[key]

    def files(self) -> list[str]:
        return [name for _, _, name in self._chunks]
