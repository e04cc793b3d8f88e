"""A transformer block that attends to an agent's last `context` steps."""

import torch
from torch import Tensor, nn

from rlplat.config import NetworkConfig
from rlplat.errors import Refusal
from rlplat.maths.distributions import ILLEGAL
from rlplat.networks.cores import Core
from rlplat.spec import Tensors

HEADS = 4


class Transformer(Core):
    """One pre-norm block, with the relative positions of Shaw et al. (2018) in its keys.

    Its memory is its own last inputs, so running it over `context - 1` steps rebuilds that exactly.
    """

    def __init__(self, inputs: int, cfg: NetworkConfig) -> None:
        super().__init__(inputs, cfg)
        if cfg.core_size % HEADS or cfg.context < 2:
            raise Refusal(
                f"A transformer needs an agent.network.core_size that its {HEADS} heads divide, "
                "and an agent.network.context of 2 or more.\nTry 64 and 32."
            )
        self.width = width = cfg.core_size
        self.context = cfg.context
        self.memory_shapes = {"past": (cfg.context - 1, width), "filled": (cfg.context - 1,)}
        self.embed, self.norm = nn.Linear(inputs, width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.age_keys = nn.Parameter(torch.randn(HEADS, width // HEADS, cfg.context))
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.last_norm = nn.LayerNorm(width)

    def step(self, inputs: Tensor, memory: Tensors) -> tuple[Tensor, Tensors]:
        first = torch.zeros_like(inputs[:, 0], dtype=torch.bool)
        output, memory = self.forward(inputs[None], first[None], memory)
        return output[0], memory

    def forward(self, inputs: Tensor, first: Tensor, memory: Tensors) -> tuple[Tensor, Tensors]:
        """Below, agents come first, and S counts the remembered steps and the T new ones."""
        steps, kept = len(inputs), self.context - 1
        new = self.embed(inputs).transpose(0, 1)
        every = torch.cat([memory["past"], new], 1)  # [M, S, width]
        # Steps of one episode have one number. An empty place in the memory has -1.
        episode = torch.cat([memory["filled"].long() - 1, first.T.long().cumsum(1)], 1)

        places = torch.arange(kept + steps, device=inputs.device)
        age = places[kept:, None] - places  # [T, S]
        visible = (age >= 0) & (age <= kept) & (episode[:, kept:, None] == episode[:, None])
        output = new + self._attend(self.norm(every), age.clamp(0, kept), visible)
        output = self.last_norm(output + self.feed_forward(output))

        filled = episode[:, steps:] == episode[:, -1:]
        after = {"past": every[:, steps:].where(filled[..., None], 0.0), "filled": filled.float()}
        return output.transpose(0, 1), after

    def _attend(self, every: Tensor, age: Tensor, visible: Tensor) -> Tensor:
        query = _by_head(self.query(every[:, self.context - 1 :]))
        key, value = map(_by_head, self.key_value(every).chunk(2, -1))
        by_content = query @ key.transpose(2, 3)  # [M, heads, T, S]
        by_age = (query @ self.age_keys).gather(3, age.expand_as(by_content))
        scores = (by_content + by_age) * query.shape[-1] ** -0.5
        attended = scores.where(visible[:, None], ILLEGAL).softmax(-1) @ value
        mixed: Tensor = self.mix(attended.transpose(1, 2).flatten(2))
        return mixed


def _by_head(values: Tensor) -> Tensor:
    """`[M, heads, S, width / heads]` from `[M, S, width]`."""
    return values.unflatten(2, (HEADS, -1)).transpose(1, 2)
