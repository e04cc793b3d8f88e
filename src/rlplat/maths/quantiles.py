"""Quantile regression, from Dabney et al. (2018)."""

import torch
from torch import Tensor

from rlplat.maths.shapes import require_same_shape


def quantile_loss(quantiles: Tensor, samples: Tensor, huber: bool) -> Tensor:
    """`[…]` from two `[…, K]`: summed over quantiles, at the midpoints (i + ½) / K, and averaged
    over samples, which get no gradient. `huber` rounds the loss off within 1 of each sample.
    """
    require_same_shape(quantiles=quantiles, samples=samples)
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    with torch.no_grad():
        # The K×K pairs are the cost of an update, so autograd is given only their summed slope.
        errors = quantiles.unsqueeze(-1) - samples.unsqueeze(-2)
        slopes = errors.clamp(-1, 1) if huber else errors.sign()
        weighted = slopes.abs().mul_(0.5 - levels[:, None]).add_(slopes, alpha=0.5)
        reach = errors.sub_(slopes, alpha=0.5) if huber else errors
        loss, slope = reach.mul_(weighted).mean(-1), weighted.mean(-1)
    return (loss + slope * (quantiles - quantiles.detach())).sum(-1)
