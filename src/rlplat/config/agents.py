"""The settings of each agent family, and what it can handle."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from rlplat.config.types import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Settings,
    Target,
)
from rlplat.errors import Refusal


def _ramp(start: float, end: float, step: int, steps: int) -> float:
    return end if step >= steps else start + (end - start) * step / steps


@dataclass(kw_only=True)
class NetworkConfig(Settings):
    hidden: list[PositiveCount]
    activation: Literal["relu", "tanh"]
    convolutions: Literal["nature", "small"]
    core: Literal["lstm", "gru"]
    core_size: PositiveCount
    skip: bool
    encoder: str | Target | None


@dataclass(kw_only=True)
class AgentConfig(Settings):
    continuous_actions: ClassVar[bool] = False
    asynchronous: ClassVar[bool] = False
    """Its workers act, each with a copy of the network, instead of only stepping environments."""
    cpu_only: ClassVar[bool] = False

    name: str
    schema: str
    module: str
    loss: str
    lr: Positive
    lr_decay_steps: Count
    lr_final_fraction: Fraction
    adam_eps: Positive
    max_grad_norm: Positive
    gamma: Fraction
    reward_scale: Positive
    num_envs: PositiveCount
    unroll_length: PositiveCount
    recurrent: bool
    network: NetworkConfig
    optimizer: Target | None = None
    schedules: dict[str, Any] = field(default_factory=dict)

    def lr_at(self, step: int) -> float:
        if not self.lr_decay_steps:
            return self.lr
        return self.lr * _ramp(1.0, self.lr_final_fraction, step, self.lr_decay_steps)


@dataclass(kw_only=True)
class QConfig(AgentConfig):
    double: bool
    dueling: bool
    huber: bool
    n_step: PositiveCount | None
    td_lambda: Fraction
    target_every: PositiveCount
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_steps: Count

    def epsilon_at(self, step: int, end: float | None = None) -> float:
        end = self.epsilon_end if end is None else end
        return _ramp(self.epsilon_start, end, step, self.epsilon_steps)


@dataclass(kw_only=True)
class ReplayConfig(QConfig):
    batch_size: PositiveCount
    buffer_size: PositiveCount
    learning_starts: Count
    update_every: Positive
    update_unit: Literal["steps", "agent_steps", "episodes"]
    burn_in: Count

    @property
    def window(self) -> int:
        """The steps in one sample from replay, without its burn-in."""
        return self.unroll_length

    @property
    def smallest_buffer(self) -> int:
        return 2 * self.num_envs * (self.window + self.burn_in + 4)

    def __post_init__(self) -> None:
        if self.burn_in and not self.recurrent:
            raise Refusal("agent.burn_in warms up a recurrent state. Set agent.recurrent=true.")
        if self.buffer_size < self.smallest_buffer:
            raise Refusal(
                f"agent.buffer_size={self.buffer_size} is too small for {self.num_envs} copies and "
                f"samples of {self.window + self.burn_in} steps.\n"
                f"Try agent.buffer_size={self.smallest_buffer} or more."
            )


@dataclass(kw_only=True)
class DqnConfig(ReplayConfig):
    prioritised: bool
    priority_alpha: Fraction
    priority_beta: Fraction

    @property
    def window(self) -> int:
        return self.unroll_length if self.recurrent else self.n_step or self.unroll_length

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.td_lambda != 1 and not self.recurrent:
            raise Refusal(
                "agent.td_lambda needs sequences, and dqn replays single transitions.\n"
                "Use agent.n_step, agent.recurrent=true or agent=iql."
            )


@dataclass(kw_only=True)
class TeamQConfig(ReplayConfig):
    mixer: Literal["none", "sum", "monotonic"] | Target
    mixer_size: PositiveCount
    replay: Literal["sequences", "episodes"]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.burn_in and self.replay == "episodes":
            raise Refusal("Whole episodes need no burn-in. Set agent.burn_in=0.")


@dataclass(kw_only=True)
class AsyncQConfig(QConfig):
    asynchronous = True
    cpu_only = True

    epsilon_end_max: Fraction


@dataclass(kw_only=True)
class PolicyGradientConfig(AgentConfig):
    continuous_actions = True

    entropy_coef: NonNegative
    value_coef: NonNegative
    critic: Literal["shared", "separate", "central"]


@dataclass(kw_only=True)
class PpoConfig(PolicyGradientConfig):
    batch_size: PositiveCount
    epochs: PositiveCount
    clip: Positive
    gae_lambda: Fraction
    sequence_length: PositiveCount
    normalise_obs: bool
    normalise_rewards: bool


@dataclass(kw_only=True)
class ImpalaConfig(PolicyGradientConfig):
    asynchronous = True

    batch_size: PositiveCount
    max_rho: Positive
    max_c: Positive


@dataclass(kw_only=True)
class A3cConfig(PolicyGradientConfig):
    asynchronous = True
    cpu_only = True

    gae_lambda: Fraction
