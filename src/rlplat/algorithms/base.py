"""What every algorithm provides."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlplat.config import AgentConfig
from rlplat.imports import load_class
from rlplat.networks.network import Network, Torso
from rlplat.spec import EnvSpec, Trajectory


class Result(NamedTuple):
    total: Tensor
    metrics: dict[str, Tensor]
    """Scalars, logged as `loss/NAME`."""
    errors: Tensor | None = None
    """`[T, B, …]`, zero where not valid; prioritised replay ranks samples by them."""


class Algorithm(nn.Module):
    """Owns an algorithm's weights, and turns a batch into the number to minimise."""

    network: Network
    """The part that acts."""
    uses_state = False

    def __init__(self, spec: EnvSpec, cfg: Any) -> None:
        super().__init__()
        self.spec, self.cfg = spec, cfg

    def forward(self, batch: Trajectory) -> Result:
        raise NotImplementedError

    def exploration(self, step: int | None) -> float | None:
        """ε at a training step or, for None, afterwards. A policy that samples has no ε."""
        return None

    def use_bf16(self, enabled: bool) -> None:
        for module in self.modules():
            if isinstance(module, Torso):
                module.bf16 = enabled


def build_algorithm(spec: EnvSpec, cfg: AgentConfig, seed: int = 0) -> Algorithm:
    """With weights that depend on `seed` alone, and the global generator left as it was."""
    loss = load_class(cfg.loss, Algorithm, "agent.loss")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        built = loss(spec, cfg)
    for module in built.modules():
        # Python otherwise finds each of these only after a failed look-up, at every call.
        vars(module).update(module._modules)
    return built
