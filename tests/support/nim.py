"""A turn-based task: take one or two of the stones, and whoever takes the last one wins.

From a multiple of three the mover loses against best play. Any other pile is won by leaving one.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

MOST = 8


class Nim(AECEnv):
    possible_agents = ("player_0", "player_1")
    metadata = {"name": "nim"}  # noqa: RUF012

    def __init__(self, piles=(4, 5, 7, 8), render_mode=None):
        self.piles = piles

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(MOST + 1), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": np.int8([1, self.stones > 1])}

    def reset(self, seed=None, options=None):
        self.agents, self.stones = list(self.possible_agents), self.piles[seed % len(self.piles)]
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.stones, "an illegal move"
        self.stones -= 1 + action
        self.agent_selection = other = self.agents[1 - self.agents.index(mover)]
        if not self.stones:
            self.rewards, self.terminations = {mover: 1, other: -1}, {mover: True, other: True}
            self._accumulate_rewards()

    def render(self):
        return np.full((16, 16, 3), 30 * self.stones, np.uint8)


class Perfect:
    def act(self, obs, mask):
        return int(obs["observation"] % 3 == 2)


class Erratic:
    """It draws from a global generator."""

    def act(self, obs, mask):
        return int(np.random.choice(np.flatnonzero(mask)))


class Stubborn:
    def __init__(self, action=1):
        self.action = action

    def act(self, obs, mask):
        return self.action


env = Nim
