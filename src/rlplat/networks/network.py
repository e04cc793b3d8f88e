"""The one network that every agent acts with: encoder, optional recurrent core, heads."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlplat.config import AgentConfig, NetworkConfig
from rlplat.maths.actions import ActionDistribution
from rlplat.maths.shapes import is_static
from rlplat.networks.cores import Core
from rlplat.networks.encoders import Encoded, Encoder, FieldsEncoder
from rlplat.networks.heads import build_head
from rlplat.networks.normaliser import Observations
from rlplat.networks.parts import build_part
from rlplat.networks.shortcut import Shortcut
from rlplat.spec import EnvSpec, Head, Trajectory
from rlplat.system.devices.transfers import on_host, to_device
from rlplat.system.imports import load_class

EVERY_ROW = slice(None)
HeadBuilder = Callable[[EnvSpec, Head, int], nn.Module]
"""From the spec, one of its heads and the width of the features, to that head's layers."""


class Output(NamedTuple):
    """All `[T, B, N, …]`, and zero where no agent lives."""

    scores: dict[str, Tensor]
    value: Tensor | None
    memory: Tensor | None
    """What the core put out."""
    hidden: Tensor | None
    """`[B, N, H]`: the recurrent state after the last row."""


class Living:
    """Packs the living entries of `[T, B, N, …]` into rows, and spreads results back.

    In a trace every entry is a row, and the results of the dead are set to zero.
    """

    def __init__(self, alive: Tensor) -> None:
        self._shape, self._index = alive.shape, None
        self._alive = alive if is_static() else None
        if self._alive is None:
            index = on_host(alive).numpy().ravel().nonzero()[0]
            if len(index) < alive.numel():
                self._index = to_device(index, alive.device)

    def pack(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, 2)
        return rows if self._index is None else rows.index_select(0, self._index)

    def spread(self, rows: Tensor) -> Tensor:
        if self._alive is not None:
            rows = rows.where(self._alive.reshape(-1, *[1] * (rows.ndim - 1)), 0)
        elif self._index is not None:
            blank = rows.new_zeros(self._shape.numel(), *rows.shape[1:])
            rows = blank.index_copy_(0, self._index, rows)
        return rows.reshape(*self._shape, *rows.shape[1:])


def build_encoder(spec: EnvSpec, cfg: NetworkConfig) -> Encoder:
    if cfg.encoder:  # A user's may count on `width` being `classes` for each entry.
        spec = dataclasses.replace(spec, obs={key: x.padded() for key, x in spec.obs.items()})
    if isinstance(cfg.encoder, dict):
        return build_part(cfg.encoder, Encoder, "agent.network.encoder", spec, cfg)
    custom = cfg.encoder and load_class(cfg.encoder, Encoder, "agent.network.encoder")
    return (custom or FieldsEncoder)(spec, cfg)


class Torso(nn.Module):
    """Normalisers and an encoder, which can run in bf16. All above it stays in float32."""

    def __init__(self, spec: EnvSpec, cfg: NetworkConfig, normalise: bool = False) -> None:
        super().__init__()
        self.inputs = Observations(spec, normalise)
        self.encoder = build_encoder(self.inputs.spec, cfg)
        self._normalises = bool(self.inputs.normalisers)
        self.bf16 = False

    def features(self, batch: Trajectory, rows: slice = EVERY_ROW) -> Tensor:
        """`[T, B, N, encoder.width]` for these rows, and zero where no agent lives."""
        living = Living(batch.alive[rows])
        obs = {key: living.pack(values[rows]) for key, values in batch.obs.items()}
        return living.spread(self.encode(obs)[0])

    def encode(self, obs: dict[str, Tensor]) -> Encoded:
        if self._normalises:
            obs = self.inputs(obs)
        if self.bf16:
            with torch.autocast(next(iter(obs.values())).device.type, torch.bfloat16):
                features, embeddings = self.encoder(obs)
        else:
            features, embeddings = self.encoder(obs)
        return features.float(), embeddings


class Network(Torso):
    """The greedy action is a discrete head's best score, or a continuous head's first outputs."""

    def __init__(
        self, spec: EnvSpec, cfg: AgentConfig, value: bool, head: HeadBuilder = build_head
    ) -> None:
        super().__init__(spec, cfg.network, cfg.normalise_obs)
        self.spec, self.skip = spec, cfg.network.skip
        width = self.encoder.width
        self.core = None
        if cfg.recurrent:
            self.core = Core(cfg.network.core, width, cfg.network.core_size)
            width = self.core.size + (width if self.skip else 0)
        self.width = width
        self.heads = nn.ModuleList(head(spec, each, width) for each in spec.heads.values())
        self.value = nn.Linear(width, 1) if value else None
        self.state_size = 0 if self.core is None else self.core.state_size
        self.shortcut = Shortcut(self)

    def step(
        self, obs: dict[str, Tensor], hidden: Tensor | None
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Scores and next recurrent states, for one row of each of some living agents."""
        features, embeddings = self.encode(obs)
        if self.core is not None and hidden is not None:
            memory, hidden = self.core.step(features, hidden)
            features = self._join(features, memory)
        return self._scores(features, embeddings), hidden

    def forward(self, batch: Trajectory, rows: slice = EVERY_ROW) -> Output:
        """Runs over these rows of a batch. A recurrent network's must start at 0."""
        alive = batch.alive[rows]
        if not (torch.is_grad_enabled() or is_static()) and self.shortcut.takes(alive.numel()):
            return self._forward_by_shortcut(batch, rows, alive.numpy())
        living = Living(alive)
        obs = {key: living.pack(values[rows]) for key, values in batch.obs.items()}
        features, embeddings = self.encode(obs)
        memory = hidden = None
        if self.core is not None:
            slots = alive.shape[1:]
            hidden = batch.hidden
            if hidden is None:
                hidden = features.new_zeros(*slots, self.state_size)
            outputs, state = self.core(
                living.spread(features).flatten(1, 2),
                batch.first[rows].flatten(1),
                hidden.flatten(0, 1),
            )
            memory, hidden = outputs.unflatten(1, slots), state.unflatten(0, slots)
            features = self._join(features, living.pack(memory))
        scores = {name: living.spread(s) for name, s in self._scores(features, embeddings).items()}
        value = self.value_of(features)
        return Output(scores, None if value is None else living.spread(value), memory, hidden)

    def value_of(self, features: Tensor) -> Tensor | None:
        return None if self.value is None else self.value(features)[:, 0]

    def _forward_by_shortcut(self, batch: Trajectory, rows: slice, alive: np.ndarray) -> Output:
        def spread(packed: np.ndarray) -> Tensor:
            blank = np.zeros(alive.shape + packed.shape[1:], np.float32)
            blank[alive] = packed
            return torch.from_numpy(blank)

        shortcut = self.shortcut
        features = shortcut.features({key: x.numpy()[rows][alive] for key, x in batch.obs.items()})
        scores, value = shortcut.scores(features), shortcut.value(features)
        spread_scores = {name: spread(values) for name, values in scores.items()}
        return Output(spread_scores, None if value is None else spread(value), None, None)

    def choices(self, output: Output, batch: Trajectory, rows: slice) -> ActionDistribution:
        """The heads at these rows of an output that starts at the batch's row 0."""
        return ActionDistribution(
            self.spec.heads,
            {name: scores[rows] for name, scores in output.scores.items()},
            {name: mask[rows] for name, mask in batch.mask.items()},
        )

    def _join(self, features: Tensor, memory: Tensor) -> Tensor:
        return torch.cat([features, memory], -1) if self.skip else memory

    def _scores(self, features: Tensor, embeddings: dict[str, Tensor]) -> dict[str, Tensor]:
        pairs = zip(self.spec.heads, self.heads, strict=True)
        return {name: head(features, embeddings) for name, head in pairs}
