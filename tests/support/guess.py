"""Two players call a coin that both can see, for three rounds.

`stakes` says who is paid: each its `own` point, the better caller at the other's cost
(`zero_sum`), the better caller over the game alone (`prize`), or both their fixed `wages`.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper


class Guess(ParallelEnv):
    possible_agents = ("left", "right")
    metadata = {"name": "guess"}  # noqa: RUF012

    def __init__(self, stakes="own", breaks=False):
        self.stakes, self.breaks = stakes, breaks

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def toss(self):
        self.coin = int(self.rng.integers(2))
        size = np.nan if self.breaks and self.age == 1 and self.coin else 2 * self.coin - 1
        return {agent: np.float32([size]) for agent in self.possible_agents}

    def reset(self, seed=None, options=None):
        self.agents, self.rng = list(self.possible_agents), np.random.default_rng(seed)
        self.age = self.lead = 0
        return self.toss(), {}

    def step(self, actions):
        left, right = (float(actions[agent] == self.coin) for agent in self.agents)
        self.age, self.lead = self.age + 1, self.lead + left - right
        over, share = self.age == 3, (1 + np.sign(self.lead)) / 2
        paid = {
            "own": (left, right),
            "wages": (over, 2 * over),
            "zero_sum": (left - right, right - left),
            "prize": (share * over, (1 - share) * over),
        }[self.stakes]
        reward = dict(zip(self.agents, paid, strict=True))
        ended = dict.fromkeys(self.agents, over)
        self.agents = [] if over else self.agents
        return self.toss(), reward, ended, {}, {}


class Mirror(BaseParallelWrapper):
    """Shows the other face of the coin."""

    def reset(self, seed=None, options=None):
        obs, info = self.env.reset(seed=seed)
        return {agent: -x for agent, x in obs.items()}, info

    def step(self, actions):
        obs, *rest = self.env.step(actions)
        return {agent: -x for agent, x in obs.items()}, *rest


parallel_env = Guess
