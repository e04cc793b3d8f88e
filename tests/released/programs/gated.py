"""An encoder of one gated layer."""

import torch
from torch import nn

from rlplat.networks.encoders import Encoder, as_input


class Gated(Encoder):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.fields, self.width = spec.obs, cfg.hidden[-1]
        self.linear = nn.Linear(sum(field.width for field in spec.obs.values()), 2 * self.width)

    def forward(self, obs):
        parts = [as_input(field, obs[key]).flatten(1) for key, field in self.fields.items()]
        return nn.functional.glu(self.linear(torch.cat(parts, -1))), {}
