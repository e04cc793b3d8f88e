"""A batched simulator: many corridors, each a number in one array. Walk to the far end."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rlplat.config import EnvConfig
from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.spaces import describe_spaces


@dataclass(kw_only=True)
class CorridorsConfig(EnvConfig):
    length: int
    time_limit: int


class Corridors(BatchedGame):
    def __init__(self, cfg, purpose, size, seed):
        super().__init__(cfg, purpose, size, seed)
        self.place, self.age = np.zeros(size, int), np.zeros(size, int)

    def describe(self):
        seen, done = spaces.Discrete(self.cfg.length), spaces.Discrete(2)
        return describe_spaces({"walker": (seen, done)}, masked=False)

    def reset(self, which, seeds):
        self.place[which], self.age[which] = seeds[which] % (self.cfg.length // 2), 0
        return Batch(self.place)

    def step(self, which, actions):
        self.place = np.clip(self.place + 2 * actions - 1, 0, self.cfg.length - 1)
        self.age += 1
        arrived = self.place == self.cfg.length - 1
        info = {"is_success": arrived, "place": self.place}
        return Batch(self.place, arrived, arrived, self.age >= self.cfg.time_limit, info)
