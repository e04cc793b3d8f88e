"""A core that remembers by fading traces of its inputs, each at a learnt rate."""

import torch
from torch import nn

from rlplat.networks.cores import Core


class Traces(Core):
    def __init__(self, inputs, cfg):
        super().__init__(inputs, cfg)
        size = cfg.core_size
        self.width, self.memory_shapes = 2 * size, {"trace": (size,), "last": (size,)}
        self.write = nn.Linear(inputs, size)
        self.keep = nn.Parameter(torch.linspace(-2, 4, size))

    def step(self, inputs, memory):
        new = self.write(inputs).tanh()
        trace = new.lerp(memory["trace"], self.keep.sigmoid())
        return torch.cat([trace, new - memory["last"]], 1), {"trace": trace, "last": new}
