"""Several policies' networks, where one is expected."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rlplat.networks.network import EVERY_ROW, Network, Output
from rlplat.spec import EnvSpec, Trajectory


class Networks(nn.ModuleList):
    """They have the same settings, and so recurrent states of one size."""

    def __init__(self, spec: EnvSpec, networks: Iterable[Network]) -> None:
        super().__init__(networks)
        self.spec, self.state_size = spec, self[0].state_size

    @property
    def bf16(self) -> Any:
        return self[0].bf16

    @property
    def core(self) -> Any:
        return self[0].core


class OneEach(Networks):
    """A network for each member of a team, which a mixer trains together."""

    def forward(self, batch: Trajectory, rows: slice = EVERY_ROW) -> Output:
        outputs = [network(_of(batch, slot), rows) for slot, network in enumerate(self)]
        scores, *rest = zip(*outputs, strict=True)
        value, memory, hidden = (
            None if parts[0] is None else torch.cat(parts, axis)
            for parts, axis in zip(rest, (2, 2, 1), strict=True)
        )
        return Output(_joined(scores, 2), value, memory, hidden)

    def step(
        self, obs: dict[str, Tensor], hidden: Tensor | None
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """For one row of each member, in order."""
        networks: list[Any] = list(self)
        steps = [
            network.step(
                {key: x[[i]] for key, x in obs.items()}, None if hidden is None else hidden[[i]]
            )
            for i, network in enumerate(networks)
        ]
        scores, states = zip(*steps, strict=True)
        return _joined(scores, 0), None if hidden is None else torch.cat(states)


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
