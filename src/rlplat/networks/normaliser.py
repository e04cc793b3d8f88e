"""Running means and deviations, kept as buffers so that they are saved with the policy."""

import torch
from torch import Tensor, nn

LIMIT = 10.0


class Normaliser(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return self.rescale(values - self.mean.float())

    def rescale(self, values: Tensor) -> Tensor:
        """Divide by the deviation, and leave the mean where it is."""
        return (values * (self.variance + 1e-8).rsqrt().float()).clamp_(-LIMIT, LIMIT)

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        """Merge in the moments of `rows` (Chan et al., 1979), unless one is not finite."""
        if len(rows) == 0 or not rows.isfinite().all():
            return
        variance, mean = torch.var_mean(rows.double(), dim=0, correction=0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift
