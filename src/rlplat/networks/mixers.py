"""From members' values `[T, B, N]` to their team's `[T, B]`. Absent members add nothing."""

from torch import Tensor, nn
from torch.nn import functional

from rlplat.networks.dense import mlp


class Mixer(nn.Module):
    """The base of every mixer, yours included (`agent.mixer`).

    `forward` takes each member's value and whether it is present, both `[T, B, members]`, and the
    state `[T, B, state_width]`, which is None unless `uses_state`.
    """

    uses_state = True

    def __init__(self, members: int = 0, state_width: int = 0) -> None:
        super().__init__()


class SumMixer(Mixer):
    """Sunehag et al. (2018), "Value-Decomposition Networks"."""

    uses_state = False

    def forward(self, values: Tensor, present: Tensor, state: Tensor | None) -> Tensor:
        return values.where(present, 0.0).sum(-1)


class MonotonicMixer(Mixer):
    """Rashid et al. (2018), "QMIX": a network whose weights the state sets, and keeps positive."""

    def __init__(self, members: int, state_width: int, size: int = 32) -> None:
        super().__init__()

        def hypernetwork(outputs: int) -> nn.Module:
            return mlp([state_width, 2 * size]).append(nn.Linear(2 * size, outputs))

        self.inner_weight, self.inner_bias = hypernetwork(members * size), hypernetwork(size)
        self.outer_weight, self.outer_bias = hypernetwork(size), hypernetwork(1)

    def forward(self, values: Tensor, present: Tensor, state: Tensor) -> Tensor:
        weight = self.inner_weight(state).abs().unflatten(-1, (values.shape[-1], -1))
        inner = (values.where(present, 0.0).unsqueeze(-1) * weight).sum(-2)
        hidden = functional.elu(inner + self.inner_bias(state))
        total: Tensor = (hidden * self.outer_weight(state).abs()).sum(-1)
        return total + self.outer_bias(state).squeeze(-1)
