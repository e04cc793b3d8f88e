"""A PettingZoo task whose agents die at random, so that no two batches hold as many steps."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Mortals(ParallelEnv):
    possible_agents = ("a_0", "a_1", "b_0", "b_1")

    def __init__(self, continuous=False):
        self.actions = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        return self.observe(self.agents), {}

    def step(self, actions):
        reward = {agent: (self.rng.random() + np.sum(x)) / 9 for agent, x in actions.items()}
        died = {agent: self.rng.random() < 0.25 for agent in actions}
        self.agents = [agent for agent in actions if not died[agent]]
        return self.observe(actions), reward, died, dict.fromkeys(actions, False), {}

    def observe(self, agents):
        return {agent: self.rng.random(3, np.float32) for agent in agents}


parallel_env = Mortals
