"""The global state that QMIX's mixer and a central critic see."""

import torch
from torch import Tensor

from rlplat.networks.encoders import as_input
from rlplat.spec import EnvSpec, Trajectory


def state_width(spec: EnvSpec) -> int:
    return spec.state_size or spec.team_size * sum(field.width for field in spec.obs.values())


def team_state(spec: EnvSpec, teams: Trajectory) -> Tensor:
    """`[T + 1, B, S]` for a batch of teams: `state()`, or else the members' observations."""
    if teams.state is not None:
        return teams.state
    parts = [as_input(spec.obs[key], teams.obs[key]).flatten(3) for key in spec.obs]
    return torch.cat(parts, -1).where(teams.alive.unsqueeze(-1), 0.0).flatten(2)
