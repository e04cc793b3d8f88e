"""Finds where a NaN or an infinity began, by running the update again and watching."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm
from rlplat.spec import Trajectory


def non_finite(item: Any, name: str = "") -> Iterator[str]:
    """The names of the tensors inside `item` that hold a NaN or an infinity."""
    if isinstance(item, Tensor):
        if item.is_floating_point() and not item.isfinite().all():
            yield name
    elif isinstance(item, Mapping | tuple | list):
        for key, inner in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from non_finite(inner, f"{name}/{key}" if name else str(key))


def find_origin(loss: Algorithm, batch: Trajectory) -> str | None:
    """The first thing to go bad, in the order of the computation, or None if nothing does."""
    for what, tensors in (("the batch's", vars(batch)), ("the weights", loss.state_dict())):
        for name in non_finite(tensors):
            return f"{what} {name}"

    layers: list[str] = []

    def watch(name: str, _layer: object, _inputs: object, output: object) -> None:
        if any(True for _ in non_finite(output)):
            layers.append(name)

    with contextlib.ExitStack() as hooks:
        for name, layer in loss.named_modules():
            if layer is not loss:
                hooks.callback(layer.register_forward_hook(functools.partial(watch, name)).remove)
        result = loss(batch)
    if layers:
        return f"the output of {layers[0]}"
    for name in non_finite(result.metrics | {"total": result.total}):
        return f"loss/{name}"

    named = {name: x for name, x in loss.named_parameters() if x.requires_grad}
    gradients = torch.autograd.grad(result.total, list(named.values()), materialize_grads=True)
    for name in non_finite(dict(reversed(list(zip(named, gradients, strict=True))))):
        return f"the gradient of {name}"
    overflows = not torch.cat([gradient.flatten() for gradient in gradients]).norm().isfinite()
    return "the norm of the gradient" if overflows else None
