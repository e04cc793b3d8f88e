"""A whole algorithm: DDPG, from Lillicrap et al. (2016), for an action that is one Box."""

from dataclasses import dataclass

import torch
from torch import nn

from rlplat.algorithms.base import NEXT, NOW, Algorithm, Decision, WeightGroup
from rlplat.algorithms.targets import follow, target_of
from rlplat.config import OffPolicyConfig
from rlplat.config.types import Fraction, NonNegative, Positive
from rlplat.errors import Refusal
from rlplat.maths.returns import td_target
from rlplat.maths.shapes import masked_mean
from rlplat.networks.critic import ActionCritics
from rlplat.networks.network import Network


@dataclass(kw_only=True)
class DdpgConfig(OffPolicyConfig):
    critic_lr: Positive
    tau: Fraction
    noise: NonNegative

    def check_spaces(self, spec):
        if list(spec.heads) != ["action"] or not spec.heads["action"].continuous:
            raise Refusal("ddpg needs an action that is one Box. Try agent=ppo.")


class TanhHead(nn.Linear):
    def __init__(self, spec, head, width):
        super().__init__(width, head.size)

    def forward(self, features, embeddings):
        return super().forward(features).tanh()


class Ddpg(Algorithm):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.network = Network(spec, cfg, value=False, head=TanhHead)
        self.critic = ActionCritics(spec, cfg, count=1)
        self.target, self.target_critic = target_of(self.network), target_of(self.critic)

    def weight_groups(self):
        return {"actor": WeightGroup(self.network), "critic": WeightGroup(self.critic, "critic_lr")}

    def act(self, seen, greedy, epsilon):
        scores, memory = self.network.step(seen.obs, seen.memory)
        action = scores["action"]
        if not greedy:
            action = (action + self.cfg.noise * torch.randn_like(action)).clamp(-1, 1)
        return Decision({"action": action}, memory)

    def named_losses(self, batch):
        with torch.no_grad():
            next_action = self.target(batch, NEXT).scores["action"]
            (next_q,) = self.target_critic(self.target_critic.features(batch, NEXT), next_action)
        target = td_target(batch.reward, next_q, batch.terminated, self.cfg.gamma)
        features = self.critic.features(batch, NOW)
        (q,) = self.critic(features, batch.action["action"])
        (own_q,) = self.critic(features, self.network(batch, NOW).scores["action"])
        return {
            "critic": masked_mean((q - target).square(), batch.valid),
            "actor": -masked_mean(own_q, batch.valid),
        }

    def after_update(self, updates):
        follow(self.target, self.network, self.cfg.tau)
        follow(self.target_critic, self.critic, self.cfg.tau)
