"""A network for each member of a team, where one is expected."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rlplat.networks.network import EVERY_ROW, Network, Output
from rlplat.spec import Trajectory


class OneEach(nn.ModuleList):
    """A mixer trains them together. They have the same settings, and so memories of one size."""

    def __init__(self, networks: Iterable[Network]) -> None:
        super().__init__(networks)
        self.state_size = self[0].state_size

    @property
    def core(self) -> Any:
        return self[0].core

    def forward(self, batch: Trajectory, rows: slice = EVERY_ROW) -> Output:
        outputs = [network(_of(batch, slot), rows) for slot, network in enumerate(self)]
        scores, *rest = zip(*outputs, strict=True)
        value, memory, hidden = (
            None if parts[0] is None else torch.cat(parts, axis)
            for parts, axis in zip(rest, (2, 2, 1), strict=True)
        )
        return Output(_joined(scores, 2), value, memory, hidden)


def _of(batch: Trajectory, slot: int) -> Trajectory:
    """As much of one member's column as a network reads."""
    own = slice(slot, slot + 1)
    return dataclasses.replace(
        batch,
        obs={key: values[:, :, own] for key, values in batch.obs.items()},
        alive=batch.alive[:, :, own],
        first=batch.first[:, :, own],
        hidden=None if batch.hidden is None else batch.hidden[:, own],
    )


def _joined(parts: tuple[dict[str, Tensor], ...], axis: int) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts], axis) for name in parts[0]}
