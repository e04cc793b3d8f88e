"""An environment and an encoder that go wrong on cue."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np
import torch

from rlplat.networks.encoders import FieldsEncoder
from support.tasks import Counter, registered


@registered
class Faulty(Counter):
    """Goes wrong at each step whose count is a multiple of `every`, or at all from `after` on.

    With `once`, the path of a file, only the copy that removes that file does.
    """

    def __init__(self, fault, every=10**9, after=10**9, once=None):
        super().__init__(lengths=(5, 8))
        self.fault, self.every, self.after, self.once, self.steps = fault, every, after, once, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if not ((self.steps % self.every == 0 or self.steps > self.after) and self.claim()):
            return obs, reward, *rest
        match self.fault:
            case "observation":
                return np.float32([np.nan, 0]), reward, *rest
            case "reward":
                return obs, np.inf, *rest
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "segfault":
                ctypes.string_at(0)
            case "kill":
                os.kill(os.getpid(), 9)
            case "hang":
                time.sleep(3600)

    def claim(self):
        try:
            return self.once is None or Path(self.once).unlink() is None
        except FileNotFoundError:
            return False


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
