"""One block of shared memory, cut into arrays. It costs one descriptor, however many arrays.

The block has no name in any file system, so the kernel frees it with its last user, even after
`kill -9`. Its pages are claimed at once: a block that does not fit fails here, not by SIGBUS later.
"""

from __future__ import annotations

import math
import mmap
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from rlplat.errors import Refusal
from rlplat.spec import Arrays, Layout
from rlplat.system.units import MIB, format_size

ALIGNMENT = 64
DEV_SHM = Path("/dev/shm")


def _offsets(layout: Layout) -> list[int]:
    offsets = [0]
    for shape, dtype in layout.values():
        size = math.prod(shape) * np.dtype(dtype).itemsize
        offsets.append(offsets[-1] + -(-size // ALIGNMENT) * ALIGNMENT)
    return offsets


def arena_size(layout: Layout) -> int:
    return _offsets(layout)[-1]


class Arena:
    def __init__(self, layout: Layout, descriptor: int) -> None:
        self.layout, self.descriptor = layout, descriptor
        *starts, size = _offsets(layout)
        memory = mmap.mmap(descriptor, size)
        self.arrays: Arrays = {
            name: np.ndarray(shape, dtype, memory, start)
            for (name, (shape, dtype)), start in zip(layout.items(), starts, strict=True)
        }

    @classmethod
    def create(cls, layout: Layout, dev_shm_room: int | None = None) -> Arena:
        size = arena_size(layout)
        descriptor = _unnamed_file(size, dev_shm_room)
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(descriptor, 0, size)
            else:
                for start in range(0, size, MIB):
                    os.write(descriptor, bytes(min(MIB, size - start)))
            return cls(layout, descriptor)
        except OSError as error:
            os.close(descriptor)
            raise Refusal(
                f"Cannot claim {format_size(size)} of shared memory: {error.strerror}.\n"
                "Try a smaller agent.num_envs, or hardware.num_workers=0."
            ) from None

    def close(self) -> None:
        """The memory itself goes when the last array that views it does."""
        os.close(self.descriptor)
        self.arrays = {}


def _unnamed_file(size: int, dev_shm_room: int | None) -> int:
    if hasattr(os, "memfd_create"):
        try:
            return os.memfd_create("rlplat-arena")
        except OSError:
            pass  # A sandbox may forbid the call; the portable way below still works.
    room = shutil.disk_usage(DEV_SHM).free if os.access(DEV_SHM, os.W_OK) else 0
    fits = size <= min(room, room if dev_shm_room is None else dev_shm_room)
    with tempfile.TemporaryFile(dir=DEV_SHM if fits else None) as file:
        return os.dup(file.fileno())
