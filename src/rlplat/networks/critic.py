"""A value network that shares no weights with the actor."""

import torch
from torch import Tensor, nn

from rlplat.config import AgentConfig
from rlplat.networks.dense import mlp
from rlplat.networks.network import Living, Torso
from rlplat.networks.team_state import team_state
from rlplat.spec import EnvSpec, Trajectory


class Critic(Torso):
    """Sees the agent's observation, the actor's memory if any, and if central the state too."""

    def __init__(self, spec: EnvSpec, cfg: AgentConfig, state_width: int) -> None:
        super().__init__(spec, cfg.network)
        self._spec = spec
        width, activation = self.encoder.width, cfg.network.activation
        self.state_layer = mlp([state_width, width], activation) if state_width else None
        context = (width if state_width else 0) + (cfg.network.core_size if cfg.recurrent else 0)
        self.top = mlp([width + context, width] if context else [], activation)
        self.value = nn.Linear(width, 1)

    def forward(self, batch: Trajectory, memory: Tensor | None) -> Tensor:
        living = Living(batch.alive)
        parts = [self.encode({key: living.pack(values) for key, values in batch.obs.items()})[0]]
        if memory is not None:
            parts.append(living.pack(memory.detach()))
        if self.state_layer is not None:
            state = self.state_layer(team_state(self._spec, batch)).unsqueeze(2)
            parts.append(living.pack(state.expand(*batch.alive.shape, -1)))
        features = self.top(torch.cat(parts, -1)) if len(parts) > 1 else parts[0]
        return living.spread(self.value(features)[:, 0])
