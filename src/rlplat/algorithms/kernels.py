"""Two calls below PyTorch's public interface, whose wrappers cost more than a small update does.

Tests hold each to its public twin.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def gradients_into(
    places: list[Tensor], loss: Tensor, weights: Sequence[Tensor], keep_graph: bool
) -> bool:
    """`torch.autograd.grad`, with zeros for weights that it misses. False if it misses all."""
    if loss.numel() != 1:
        raise ValueError(f"a loss should be one number, and has shape {list(loss.shape)}")
    engine = torch.autograd.Variable._execution_engine
    seed = (torch.ones_like(loss),)
    found = engine.run_backward((loss,), seed, keep_graph, False, tuple(weights), True, False)
    pairs = zip(found, weights, strict=True)
    torch._foreach_copy_(places, [torch.zeros_like(like) if x is None else x for x, like in pairs])
    return any(x is not None for x in found)


class FlatAdam(torch.optim.Adam):
    """Adam over weights that lie side by side in one buffer, so that one call steps them all."""

    def __init__(
        self,
        weights: Tensor,
        gradient: Tensor,
        parts: list[tuple[Tensor, Tensor]],
        lr: float,
        eps: float,
    ) -> None:
        """`parts` pairs each parameter in `weights` with its place in `gradient`."""
        super().__init__([weights], lr=lr, eps=eps)
        self.weights, self._gradient, self._parts = weights, gradient, parts
        weights.grad = gradient
        self.state[weights] = {
            "step": weights.new_zeros(()),
            "exp_avg": torch.zeros_like(weights),
            "exp_avg_sq": torch.zeros_like(weights),
        }

    def moments(self) -> dict[str, Tensor]:
        state = self.state[self.weights]
        return {"mean": state["exp_avg"], "variance": state["exp_avg_sq"], "step": state["step"]}

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter, _ in self._parts:
            parameter.grad = None

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """For a module that calls `manual_backward`, and so fills each parameter's `grad`."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for parameter, place in self._parts:
            place.zero_() if parameter.grad is None else place.copy_(parameter.grad)
        self.fused_step()
        return loss

    def fused_step(self) -> None:
        (group,), state = self.param_groups, self.state[self.weights]
        torch._fused_adam_(
            [self.weights],
            [self._gradient],
            [state["exp_avg"]],
            [state["exp_avg_sq"]],
            [],
            [state["step"].add_(1)],
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )
