"""The one way that weights change: a guarded Adam step, over one flat buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlplat.algorithms.base import Algorithm, Result
from rlplat.algorithms.diagnosis import find_origin
from rlplat.config import Config
from rlplat.spec import Layout, Trajectory
from rlplat.tally import NanEvent, Tally


def trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def views_of(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """`flat`, cut into the shapes and memory orders of `parameters`."""
    pieces = flat.split([parameter.numel() for parameter in parameters])
    pairs = zip(pieces, parameters, strict=True)
    return [piece.as_strided(like.shape, like.stride()) for piece, like in pairs]


def optimiser_layout(loss: Algorithm) -> Layout:
    size = sum(parameter.numel() for parameter in trained(loss))
    flat = dict.fromkeys(("weights", "mean", "variance"), ((size,), "float32"))
    return {**flat, "step": ((), "float32")}


class Learner:
    """Small networks are bound by the cost of each call, so all weights are stepped as one.

    `state` holds the weights that are stepped, and Adam's moments. It starts with the loss's own
    weights. A lock-free worker swaps in shared memory, and so computes on a local copy.
    """

    def __init__(self, loss: Algorithm, cfg: Config, tally: Tally) -> None:
        self.loss, self._cfg, self._tally = loss, cfg.agent, tally
        self._parameters = tuple(trained(loss))
        device = self._parameters[0].device
        self.state = {
            name: torch.zeros(shape, device=device)
            for name, (shape, _) in optimiser_layout(loss).items()
        }
        self.move_weights_to(self.state["weights"])
        self._gradient = torch.zeros_like(self.weights)
        self._gradients = views_of(self._gradient, self._parameters)
        self._one = (torch.ones((), device=device),)
        self._reports_left = cfg.health.nan_reports
        self._streak = 0
        """How many of the latest updates were dropped."""

    def move_weights_to(self, flat: Tensor) -> None:
        """Make `flat` the storage of the loss's weights, keeping their values."""
        for parameter, view in zip(self._parameters, views_of(flat, self._parameters), strict=True):
            parameter.data = view.copy_(parameter.data)
        self.weights = flat

    def update(self, batch: Trajectory, step: int) -> Result | None:
        """Learn from a batch, unless its loss or gradient is not finite: then nothing changes."""
        result: Result = self.loss(batch)
        self._differentiate(result.total)
        total, norm = result.total.item(), math.sqrt(self._gradient.dot(self._gradient).item())
        if not math.isfinite(total + norm):
            self._report("gradient" if math.isfinite(total) else "loss", batch)
            return None
        if norm > self._cfg.max_grad_norm:
            self._gradient *= self._cfg.max_grad_norm / norm
        self._adam(self._cfg.lr_at(step))
        self._streak = 0
        self._tally.updates += 1
        self._tally.measure("loss/total", total)
        self._tally.measure("loss/grad_norm", norm)
        for name, value in result.metrics.items():
            self._tally.measure(f"loss/{name}", value.item())
        return result

    def _differentiate(self, total: Tensor) -> None:
        """`torch.autograd.grad`, without the checks that are a fifth of a small update."""
        engine = torch.autograd.Variable._execution_engine
        found = engine.run_backward(
            (total,), self._one, False, False, self._parameters, True, False
        )
        pairs = zip(found, self._parameters, strict=True)
        torch._foreach_copy_(
            self._gradients, [torch.zeros_like(like) if x is None else x for x, like in pairs]
        )

    def _adam(self, lr: float) -> None:
        """The kernel of `torch.optim.Adam(fused=True)`, whose wrapper costs more than it does."""
        state = self.state
        torch._fused_adam_(
            [state["weights"]],
            [self._gradient],
            [state["mean"]],
            [state["variance"]],
            [],
            [state["step"].add_(1)],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=self._cfg.adam_eps,
            maximize=False,
        )

    def _report(self, kind: str, batch: Trajectory) -> None:
        self._streak += 1
        event = NanEvent(kind, self._streak)
        if self._reports_left:
            self._reports_left -= 1
            weights = {name: x.clone() for name, x in self.loss.state_dict().items()}
            event.origin = find_origin(self.loss, batch) or "nothing, when it was run again"
            event.evidence = {"batch": _copied(vars(batch)), "state_dict": weights}
        self._tally.report(event)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: values for name, values in self.state.items() if name != "weights"}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        for name, values in saved.items():
            self.state[name].copy_(values)


def _copied(part: object) -> object:
    if isinstance(part, dict):
        return {name: _copied(inner) for name, inner in part.items()}
    return part.clone() if isinstance(part, Tensor) else part
