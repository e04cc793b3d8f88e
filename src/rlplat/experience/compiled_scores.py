"""A network's pass for acting, compiled: from the actor's row to every agent's scores."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rlplat.compiling.attributes import hooks_of
from rlplat.compiling.cache import machine_code
from rlplat.compiling.graph import trace
from rlplat.networks.encoders import FieldsEncoder
from rlplat.networks.network import Network
from rlplat.spec import Arrays


def is_stateless(network: Network) -> bool:
    """A user's layers may read anything, and nothing would check a graph of them."""
    ours = ("rlplat.", "torch.nn.")
    plain = type(network.encoder) is FieldsEncoder
    return plain and all(type(layer).__module__.startswith(ours) for layer in network.modules())


class CompiledScores:
    def __init__(self, network: Network, obs: Arrays, memory: np.ndarray) -> None:
        """`obs` and `memory` are `[agents, …]`, and stay where they are."""
        seen = {key: torch.from_numpy(values) for key, values in obs.items()}
        hidden = torch.from_numpy(memory) if network.state_size else None

        @torch.no_grad()
        def step() -> list[Tensor]:
            scores, state = network.step(seen, hidden)
            return [*scores.values(), *([] if state is None else [state.nan_to_num()])]

        self.hooks = hooks_of(network)
        graph = trace(step)
        self._run, self._inputs, self._heads = machine_code(graph), graph.inputs, network.spec.heads

    def __call__(self) -> tuple[Arrays, np.ndarray]:
        """The scores by head, and for a recurrent network the next memory."""
        outputs = [output.numpy() for output in self._run(self._inputs[:])]
        return dict(zip(self._heads, outputs, strict=False)), outputs[-1]
