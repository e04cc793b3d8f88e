"""Gradients and Adam for weights that lie side by side in one buffer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

Number = Callable[[Callable[[], float]], Tensor]
"""From a function that reads a setting, to a scalar that has its value at each run of a graph."""


def gradient_pieces(loss: Tensor, weights: Sequence[Tensor], keep_graph: bool) -> list[Tensor]:
    """Each weight's gradient, flat and in its memory order. Empty if the loss misses them all."""
    if loss.numel() != 1:
        raise ValueError(f"a loss should be one number, and has shape {list(loss.shape)}")
    found = torch.autograd.grad(loss, weights, retain_graph=keep_graph, allow_unused=True)
    if all(x is None for x in found):
        return []
    return [
        like.new_zeros(like.numel()) if x is None else _in_order_of(like, x).reshape(-1)
        for x, like in zip(found, weights, strict=True)
    ]


def _in_order_of(weight: Tensor, gradient: Tensor) -> Tensor:
    if weight.is_contiguous():
        return gradient
    return gradient.permute(sorted(range(weight.ndim), key=weight.stride, reverse=True))


class FlatAdam(torch.optim.Adam):
    """One call steps all the weights."""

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
        adam(
            [self.weights],
            [self._gradient],
            [state["exp_avg"]],
            [state["exp_avg_sq"]],
            [],
            [state["step"]],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )

    def traced_step(self, gradient: Tensor, finite: Tensor, number: Number) -> list[Tensor]:
        """The same step within a graph, which changes nothing unless `finite`.

        The graph should put out the scalars that this returns. Inductor would otherwise compute
        them again for each weight.
        """
        mean, variance, step = self.moments().values()
        lr, eps, decay, beta1, beta2 = (
            number(functools.partial(self._setting, *path))
            for path in (["lr"], ["eps"], ["weight_decay"], ["betas", 0], ["betas", 1])
        )
        count = step.double() + 1
        rate = (lr / (1 - beta1**count)).float()
        correction = (1 - beta2**count).rsqrt().float()
        gradient = gradient + decay.float() * self.weights
        new_mean = mean + (1 - beta1).float() * (gradient - mean)
        new_variance = variance + (1 - beta2).float() * (gradient.square() - variance)
        change = rate * new_mean / (new_variance.sqrt() * correction + eps.float())
        for old, new in (
            (self.weights, self.weights - change),
            (mean, new_mean),
            (variance, new_variance),
            (step, step + 1),
        ):
            old.copy_(new.where(finite, old))
        return [rate, correction]

    def _setting(self, name: str, index: int | None = None) -> Any:
        value = self.param_groups[0][name]
        return value if index is None else value[index]
