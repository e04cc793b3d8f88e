"""The settings, the networks and the loss terms that the policy-gradient algorithms share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from rlplat.algorithms.base import Algorithm, Result
from rlplat.config import AgentConfig
from rlplat.config.types import NonNegative
from rlplat.maths.shapes import masked_mean, require_same_shape
from rlplat.networks.critic import Critic
from rlplat.networks.heads import LOG_STD_RANGE, ChoiceHead, GaussianHead, build_head
from rlplat.networks.network import Network
from rlplat.networks.team_state import state_width
from rlplat.spec import EnvSpec, Head, Trajectory


@dataclass(kw_only=True)
class PolicyGradientConfig(AgentConfig):
    """The settings that `ppo`, `mappo`, `a3c` and `impala` share."""

    continuous_actions = True

    entropy_coef: NonNegative
    value_coef: NonNegative
    critic: Literal["shared", "separate", "central"]
    initial_log_std: Annotated[float, Field(ge=LOG_STD_RANGE[0], le=LOG_STD_RANGE[1])] = 0.0

    def constants(self) -> set[str]:
        return super().constants() | {"initial_log_std"}


class ActorCritic(Algorithm):
    """The base of PPO, A3C and IMPALA: a policy network, a critic, and their loss terms.

    Args:
        spec: The environment's spaces and agents.
        cfg: The agent's settings.
    """

    cfg: PolicyGradientConfig

    def __init__(self, spec: EnvSpec, cfg: PolicyGradientConfig) -> None:
        super().__init__(spec, cfg)
        self.central = cfg.critic == "central"
        self.uses_state = self.uses_state or self.central
        self.network = Network(spec, cfg, cfg.critic == "shared", self.build_head)
        self.critic = None
        if cfg.critic != "shared":
            memory_width = 0 if self.network.core is None else self.network.core.width
            self.critic = Critic(spec, cfg, state_width(spec) if self.central else 0, memory_width)
        self._initialise()

    def build_head(self, spec: EnvSpec, head: Head, width: int) -> nn.Module:
        """Returns the layers of one action head.

        Args:
            spec: The environment's spaces and agents.
            head: The action that the layers choose.
            width: The number of features that they are given.
        """
        return build_head(spec, head, width)

    def _initialise(self) -> None:
        """Orthogonal weights, and a nearly uniform first policy (Andrychowicz et al., 2021)."""
        gains: dict[nn.Module | None, float] = {(self.critic or self.network).value: 1.0}
        gains |= {head.linear: 0.01 for head in self.modules() if isinstance(head, ChoiceHead)}
        for name, layer in self.named_modules():
            custom = ".core" in name or (self.cfg.network.encoder and ".encoder" in name)
            if isinstance(layer, nn.Linear | nn.Conv2d) and not custom:
                weight = layer.weight.new_empty(layer.weight.shape)
                layer.weight.data.copy_(nn.init.orthogonal_(weight, gains.get(layer, math.sqrt(2))))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
            elif isinstance(layer, GaussianHead):
                nn.init.constant_(layer.log_std, self.cfg.initial_log_std)

    def joint_state(self, teams: Trajectory) -> Tensor:
        state: Tensor = (self.critic.team_state if self.critic else super().joint_state)(teams)
        return state

    def evaluate(self, batch: Trajectory) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the policy and the critic over a batch.

        Args:
            batch: T steps.

        Returns:
            The log-probability of each step's action and the policy's entropy, both `[T, B, N]`,
            and the value of each row. That is `[T + 1, B, N]` for a rollout, and `[T, B, N]` for
            PPO's minibatches, which lack the last row.
        """
        output = self.network(batch)
        choices = self.network.choices(output, batch, slice(len(batch.valid)))
        value = output.value if self.critic is None else self.critic(batch, output.memory)
        return *choices.log_prob_and_entropy(batch.action), value

    def value_loss(self, value: Tensor, target: Tensor) -> Tensor:
        return (value - target).square()

    def combine(
        self,
        gain: Tensor,
        value: Tensor,
        target: Tensor,
        entropy: Tensor,
        valid: Tensor,
        predicted: Tensor | None = None,
    ) -> Result:
        """The loss that raises the surrogate and the entropy, and brings the value to its target.

        Args:
            gain: The surrogate objective of each step, `[T, B, N]` like all the others.
            value: The critic's value of each step.
            target: What the value should be. It gets no gradient.
            entropy: The policy's entropy at each step.
            valid: The steps that count.
            predicted: The values that `loss/explained_variance` is of. By default `value`.

        Returns:
            The loss, with the metrics `policy`, `value`, `entropy` and `explained_variance`.
        """
        require_same_shape(gain=gain, value=value, target=target, entropy=entropy)
        terms = {
            "policy": -masked_mean(gain, valid),
            "value": masked_mean(self.value_loss(value, target.detach()), valid),
            "entropy": masked_mean(entropy, valid),
        }
        cfg = self.cfg
        total = (
            terms["policy"] + cfg.value_coef * terms["value"] - cfg.entropy_coef * terms["entropy"]
        )
        predicted = value if predicted is None else predicted
        explained = explained_variance(predicted.detach(), target.detach(), valid)
        return Result(total, terms | {"explained_variance": explained})


def explained_variance(predicted: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """1 - Var(target - predicted) / Var(target) over valid steps, and 0 if the target is constant.

    It stops at -1, or one batch of nearly equal targets would outweigh the rest in a logged mean.
    """
    both = torch.stack([target - predicted, target]).where(valid, 0.0).flatten(1)
    mean = both.sum(1, keepdim=True) / valid.sum().clamp(min=1)
    left, whole = (both - mean).where(valid.flatten(), 0.0).square().sum(1)
    return (1 - left / whole).clamp(min=-1).where(whole > 0, 0.0)
