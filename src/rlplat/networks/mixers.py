"""From members' values `[T, B, N]` to their team's `[T, B]`. Absent members add nothing."""

from torch import Tensor, nn
from torch.nn import functional

from rlplat.networks.dense import mlp


class SumMixer(nn.Module):
    """Sunehag et al. (2018), "Value-Decomposition Networks"."""

    def forward(self, values: Tensor, present: Tensor, state: Tensor | None) -> Tensor:
        return values.where(present, 0.0).sum(-1)


class MonotonicMixer(nn.Module):
    """Rashid et al. (2018), "QMIX": a network whose weights the state sets, and keeps positive."""

    def __init__(self, members: int, state_width: int, size: int) -> None:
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
