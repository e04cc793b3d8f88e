"""Moving data between the host and a GPU, with as few waits for the GPU as can be.

A GPU works through a queue. Whoever reads a value from it waits until that is empty, and so does
a plain `.to(device)`. Only `wait_for` and `fetched` wait here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


def to_device(array: np.ndarray | Tensor, device: torch.device, mirrored: bool = False) -> Tensor:
    """If `mirrored`, the host keeps its copy for `host_copy`."""
    if isinstance(array, Tensor):
        return array
    tensor = torch.from_numpy(array)
    if device == CPU:
        return tensor
    pinned = tensor.contiguous().pin_memory()
    sent = pinned.to(device, non_blocking=True)
    if mirrored and not sent.is_inference():
        _mirror(sent, pinned)
    return sent


def fill(tensor: Tensor, value: float) -> None:
    """As `fill_`, for a tensor that is no view, and so that `host_copy` knows the value."""
    tensor.fill_(value)
    if not tensor.is_cpu:
        _mirror(tensor, torch.full_like(tensor, value, device=CPU))


def _mirror(tensor: Tensor, copy: Tensor) -> None:
    """Every view of a tensor has its storage, and its count of writes."""
    vars(tensor.untyped_storage())["mirror"] = copy, tensor._version


def host_copy(tensor: Tensor) -> Tensor:
    """It waits for nothing if this is a mirrored tensor, or a view of one, that is unchanged."""
    if tensor.is_cpu:
        return tensor
    copy: Tensor | None
    copy, writes = vars(tensor.untyped_storage()).get("mirror", (None, 0))
    if copy is None or copy.dtype != tensor.dtype or writes != tensor._version:
        return tensor.cpu()
    return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def sent_home(tensor: Tensor) -> Tensor:
    """On the host, where it may be read only after the next wait for its device."""
    return tensor.detach().to(CPU, non_blocking=True)


def wait_for(device: torch.device) -> None:
    if device != CPU:
        torch.cuda.current_stream(device).synchronize()


def fetched(tensors: Sequence[Tensor]) -> list[Tensor]:
    """All on the host, for one wait."""
    copies = list(map(sent_home, tensors))
    for device in {tensor.device for tensor in tensors}:
        wait_for(device)
    return copies


def at_rest(tensor: Tensor) -> Any:
    """Left where it is: as NumPy's array on the host, and as a tensor on a GPU."""
    return tensor.numpy() if tensor.is_cpu else tensor.contiguous()
