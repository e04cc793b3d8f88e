"""Broadcasting `[B]` against `[B, 1]` bends a loss without an error, so shapes are checked."""

import numpy as np
from torch import Tensor


def require_same_shape(**tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"these should have one shape: {shapes}")


def surely_all(flags: Tensor) -> bool:
    """Lets the usual case skip its masking. It never waits for a GPU: there it says False."""
    return flags.is_cpu and bool(np.count_nonzero(flags.numpy()) == flags.numel())


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """The mean over valid entries, and 0 if there are none."""
    require_same_shape(values=values, valid=valid)
    if surely_all(valid):
        return values.mean()
    return values.where(valid, 0.0).sum() / valid.sum().clamp(min=1)
