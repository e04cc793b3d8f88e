"""Q-learning for DQN, asynchronous Q, IQL, VDN and QMIX: they differ only in batch and mixer."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlplat.algorithms.base import Algorithm, Result
from rlplat.config import QConfig
from rlplat.maths.actions import ActionDistribution
from rlplat.maths.returns import lambda_return, links, td_target
from rlplat.maths.shapes import masked_mean, require_same_shape
from rlplat.networks.mixers import MonotonicMixer, SumMixer
from rlplat.networks.network import Network, Output
from rlplat.networks.team_state import state_width, team_state
from rlplat.spec import EnvSpec, Trajectory

NOW, NEXT = slice(None, -1), slice(1, None)
FIRST_VALUES = 0.1
"""Scales the last layers at the start, so that their noise does not drown small rewards."""


class QLearning(Algorithm):
    """Under a mixer, each column B of a batch is one team, and N runs over its members.

    `extra["span"]` marks transitions that each stand for that many steps; `extra["weight"]`
    corrects for prioritised sampling.
    """

    cfg: QConfig

    def __init__(self, spec: EnvSpec, cfg: QConfig) -> None:
        super().__init__(spec, cfg)
        self.network = Network(spec, cfg, value=cfg.dueling)
        for layer in filter(None, (self.network.value, *self.network.heads)):
            for weights in layer.parameters():
                weights.data *= FIRST_VALUES
        self.burn_in: int = getattr(cfg, "burn_in", 0)
        self.mixer = _mixer(spec, cfg)
        self.uses_state = isinstance(self.mixer, MonotonicMixer)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.target_mixer = self.mixer and copy.deepcopy(self.mixer).requires_grad_(False)

    def forward(self, batch: Trajectory) -> Result:
        batch, q, next_q = self._values(batch)
        valid, reward, terminated = batch.valid, batch.reward, batch.terminated
        truncated = batch.truncated

        if self.mixer is not None and self.target_mixer is not None:
            now = later = None
            if self.uses_state:
                state = team_state(self.spec, batch)
                now, later = state[NOW], state[NEXT]
            surviving = batch.alive[NEXT] & ~terminated
            q, next_q = self.mixer(q, valid, now), self.target_mixer(next_q, surviving, later)
            reward = reward.where(valid, 0.0).sum(-1)
            if self.spec.shared_reward:
                reward = reward / valid.sum(-1).clamp(min=1)
            # A team's value runs on until its last member has ended.
            valid, terminated, truncated = valid.any(-1), ~surviving.any(-1), truncated.any(-1)

        cfg = self.cfg
        if cfg.n_step == 1:
            target = td_target(reward, next_q, terminated, cfg.gamma)
        elif "span" in batch.extra:
            target = td_target(reward, next_q, terminated, cfg.gamma ** batch.extra["span"])
        else:
            linked = links(valid, terminated, truncated)
            target = lambda_return(
                reward, next_q, terminated, linked, cfg.gamma, cfg.td_lambda, cfg.n_step
            )

        require_same_shape(q=q, target=target)
        penalty = functional.huber_loss if cfg.huber else functional.mse_loss
        losses = penalty(q, target, reduction="none")
        if "weight" in batch.extra:
            losses = losses * batch.extra["weight"]
        total, q = masked_mean(losses, valid), q.detach()
        return Result(total, {"q_mean": masked_mean(q, valid)}, (target - q) * valid)

    def _values(self, batch: Trajectory) -> tuple[Trajectory, Tensor, Tensor]:
        """The batch past its burn-in, each action's value, and the best value a step later."""
        if self.network.core is None:
            now = self.network(batch, NOW)
            with torch.no_grad():
                later = self.target(batch, NEXT)
                judge = self.network(batch, NEXT) if self.cfg.double else later
        else:
            target_batch = batch
            if self.burn_in:
                batch, target_batch = (
                    self._burn(self.network, batch),
                    self._burn(self.target, batch),
                )
            online = self.network(batch)
            with torch.no_grad():
                later = _rows(self.target(target_batch), NEXT)
            now, judge = _rows(online, NOW), _rows(online, NEXT) if self.cfg.double else later

        def choices(output: Output, rows: slice) -> ActionDistribution:
            return ActionDistribution(
                self.spec.heads, output.scores, {h: m[rows] for h, m in batch.mask.items()}
            )

        with torch.no_grad():
            if judge is later:
                next_q = choices(later, NEXT).best_q_value(later.value)
            else:
                next_q = choices(later, NEXT).q_value(choices(judge, NEXT).greedy(), later.value)
        return batch, choices(now, NOW).q_value(batch.action, now.value), next_q

    @torch.no_grad()
    def _burn(self, network: Network, batch: Trajectory) -> Trajectory:
        return batch.since(self.burn_in, network(batch, slice(self.burn_in)).hidden)

    def update_target(self) -> None:
        """Copies buffers as well as parameters."""
        self.target.load_state_dict(self.network.state_dict())
        if self.mixer is not None and self.target_mixer is not None:
            self.target_mixer.load_state_dict(self.mixer.state_dict())

    def train(self, mode: bool = True) -> QLearning:
        super().train(mode)
        self.target.eval()
        return self

    def exploration(self, step: int | None) -> float:
        return self.cfg.epsilon_end if step is None else self.cfg.epsilon_at(step)


def _mixer(spec: EnvSpec, cfg: QConfig) -> nn.Module | None:
    kind = getattr(cfg, "mixer", "none")
    if kind == "monotonic":
        return MonotonicMixer(spec.team_size, state_width(spec), getattr(cfg, "mixer_size", 32))
    return SumMixer() if kind == "sum" else None


def _rows(output: Output, rows: slice) -> Output:
    scores = {name: values[rows] for name, values in output.scores.items()}
    return Output(scores, None if output.value is None else output.value[rows], None, None)
