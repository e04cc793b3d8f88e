"""Weights that the main process publishes in the arena, and workers take up."""

from __future__ import annotations

import time

import torch
from torch import Tensor, nn

from rlplat.spec import Arrays, Layout, prefixed, under
from rlplat.system.devices.transfers import fetched


def tensor_layout(tensors: dict[str, Tensor]) -> Layout:
    return {
        name: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in tensors.items()
    }


class SharedWeights:
    """One writer, many readers, and no lock that a killed process could keep.

    The stamp is odd during a write. A reader tries again unless it saw one even stamp throughout.
    """

    def __init__(self, network: nn.Module, arrays: Arrays) -> None:
        self._stamp, self._version = arrays["stamp"], arrays["version"]
        self._own = list(network.state_dict().values())
        self._shared = [torch.from_numpy(array) for array in under("weights", arrays).values()]
        self._seen, self._seen_version = -1, 0

    @staticmethod
    def layout(network: nn.Module) -> Layout:
        counters: Layout = dict.fromkeys(("stamp", "version"), ((), "int64"))
        return counters | prefixed("weights", tensor_layout(network.state_dict()))

    def publish(self, version: int) -> None:
        weights = self._own if self._own[-1].is_cpu else fetched(self._own)
        self._stamp += 1
        for shared, own in zip(self._shared, weights, strict=True):
            shared.copy_(own)
        self._version[...] = version
        self._stamp += 1

    def fetch(self) -> int:
        """Returns the version now held."""
        while (stamp := int(self._stamp)) != self._seen:
            if stamp % 2:
                time.sleep(0.001)
                continue
            for own, shared in zip(self._own, self._shared, strict=True):
                own.copy_(shared)
            self._seen, self._seen_version = stamp, int(self._version)
        return self._seen_version
