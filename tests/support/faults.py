"""Encoders that go wrong on cue."""

from pathlib import Path

import numpy as np
import torch

from rlplat.networks.encoders import FieldsEncoder


class Spoiler(torch.nn.Module):
    """Spoils the batches that have gradients and whose sum falls in one of every `period` bins."""

    def __init__(self, fault, period):
        super().__init__()
        self.fault, self.period = fault, period

    def forward(self, features, obs):
        total = int(1000 * obs["obs"].sum())
        if not (features.requires_grad and total and total % self.period == 0):
            return features
        return features * np.nan if self.fault == "loss" else features + (0 * features).sqrt()


class BadLoss(FieldsEncoder):
    fault, period = "loss", 5

    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.spoiler = Spoiler(self.fault, self.period)

    def forward(self, obs):
        features, embeddings = super().forward(obs)
        return self.spoiler(features, obs), embeddings


class BadGradient(BadLoss):
    fault = "gradient"


class BadOnCue(BadLoss):
    """Spoils every batch while the working folder holds a file called `spoil`."""

    def forward(self, obs):
        self.spoiler.period = 1 if Path("spoil").exists() else 10**15
        return super().forward(obs)
