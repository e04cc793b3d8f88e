"""V-trace, from Espeholt et al. (2018), "IMPALA". Arguments are as in `returns`."""

import torch
from torch import Tensor

from rlplat.maths.returns import discounted_sum, td_target
from rlplat.maths.shapes import require_same_shape


@torch.no_grad()
def vtrace(
    log_ratio: Tensor,
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    linked: Tensor,
    gamma: float,
    max_rho: float = 1.0,
    max_c: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Value targets and policy advantages. `log_ratio` is the learner's over the actor's."""
    require_same_shape(log_ratio=log_ratio, reward=reward, value=value, linked=linked)
    ratio = log_ratio.exp()
    rho = ratio.clamp(max=max_rho)
    errors = td_target(reward, next_value, terminated, gamma) - value
    correction = discounted_sum(rho * errors, gamma * ratio.clamp(max=max_c) * linked)
    advantage = rho * (errors + gamma * linked * correction.roll(-1, dims=0))
    return value + correction, advantage
