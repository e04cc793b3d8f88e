"""Schulman et al. (2017), "Proximal Policy Optimization". With a central critic it is MAPPO."""

import torch
from torch import Tensor

from rlplat.algorithms.actor_critic import ActorCritic
from rlplat.algorithms.base import Result
from rlplat.config import PpoConfig
from rlplat.maths.returns import gae, links
from rlplat.maths.shapes import masked_mean
from rlplat.networks.encoders import FieldsEncoder, Part, as_input
from rlplat.networks.normaliser import Normaliser
from rlplat.spec import EnvSpec, Trajectory

MOST_VALUES = 2**21
"""Of a rollout with more, as one of screens is, a normaliser sees evenly spaced observations."""


class Ppo(ActorCritic):
    cfg: PpoConfig

    def __init__(self, spec: EnvSpec, cfg: PpoConfig) -> None:
        super().__init__(spec, cfg)
        self.returns = Normaliser(()) if cfg.normalise_rewards else None
        self._normalised: list[tuple[str, Normaliser]] = []
        for encoder in list(self.modules()) if cfg.normalise_obs else ():
            if isinstance(encoder, FieldsEncoder):
                for key, part in zip(encoder.keys, encoder.parts, strict=True):
                    if isinstance(part, Part) and part.field.kind in ("vector", "image"):
                        part.normaliser = Normaliser(part.field.shape)
                        self._normalised.append((key, part.normaliser))

    @torch.no_grad()
    def prepare(self, rollout: Trajectory) -> dict[str, Tensor]:
        """What stays fixed through a rollout's epochs, from the weights that collected it."""
        log_prob, _, values = self.evaluate(rollout)
        reward = rollout.reward if self.returns is None else self.returns.rescale(rollout.reward)
        linked = links(rollout.valid, rollout.terminated, rollout.truncated)
        gamma, lam = self.cfg.gamma, self.cfg.gae_lambda
        advantage = gae(reward, values[:-1], values[1:], rollout.terminated, linked, gamma, lam)
        return {"old_log_prob": log_prob, "advantage": advantage, "target": values[:-1] + advantage}

    def forward(self, batch: Trajectory) -> Result:
        fixed, valid = batch.extra or self.prepare(batch), batch.valid
        log_prob, entropy, values = self.evaluate(batch)

        advantage = fixed["advantage"] - masked_mean(fixed["advantage"], valid)
        advantage = advantage / (masked_mean(advantage.square(), valid).sqrt() + 1e-8)
        log_ratio = (log_prob - fixed["old_log_prob"]).where(valid, 0.0)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.cfg.clip, 1 + self.cfg.clip)
        gain = torch.minimum(ratio * advantage, clipped * advantage)

        result = self.combine(gain, values[: len(valid)], fixed["target"], entropy, valid)
        result.metrics["approx_kl"] = masked_mean((ratio - 1 - log_ratio).detach(), valid)
        return result

    def observe(self, rollout: Trajectory) -> None:
        """Update the observation normalisers: after the epochs, so that ratios start at 1."""
        for key, normaliser in self._normalised:
            field, rows = self.spec.obs[key], rollout.valid.nonzero()
            rows = rows[:: 1 + len(rows) * field.width // MOST_VALUES]
            normaliser.update(as_input(field, rollout.obs[key][*rows.T]))
