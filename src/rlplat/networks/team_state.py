"""The global state that QMIX's mixer and a central critic see."""

import torch
from torch import Tensor, nn

from rlplat.networks.encoders import as_input
from rlplat.networks.normaliser import InputNormaliser, Observations
from rlplat.spec import EnvSpec, Field, Trajectory


def state_width(spec: EnvSpec) -> int:
    return spec.state_size or spec.team_size * sum(x.width for x in _joined_fields(spec).values())


def team_state(spec: EnvSpec, teams: Trajectory) -> Tensor:
    """`[T + 1, B, S]` for a batch of teams: `state()`, or else the members' observations."""
    if teams.state is None:
        return _joined(spec, teams.obs, teams.alive)
    return as_input(spec.state_field, teams.state)


def _joined_fields(spec: EnvSpec) -> dict[str, Field]:
    """A member's place says who it is. Its id would make the state grow as the team's square."""
    left_out = None if spec.ids_in_state else spec.native.get("id_key")
    return {key: field for key, field in spec.obs.items() if key != left_out}


def _joined(spec: EnvSpec, obs: dict[str, Tensor], alive: Tensor) -> Tensor:
    parts = [as_input(field, obs[key]).flatten(3) for key, field in _joined_fields(spec).items()]
    return torch.cat(parts, -1).where(alive.unsqueeze(-1), 0.0).flatten(2)


class TeamState(nn.Module):
    """`team_state`, normalised as observations are."""

    def __init__(self, spec: EnvSpec, normalise: bool) -> None:
        super().__init__()
        self.normaliser = None
        if normalise and spec.state_size:
            self.normaliser = InputNormaliser(None, spec.state_field)
        self.inputs = Observations(spec, normalise and not spec.state_size)

    def forward(self, teams: Trajectory) -> Tensor:
        if teams.state is None:
            return _joined(self.inputs.spec, self.inputs(teams.obs), teams.alive)
        if self.normaliser is None:
            return team_state(self.inputs.spec, teams)
        state: Tensor = self.normaliser(teams.state)
        return state
