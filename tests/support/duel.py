"""Two teams with different spaces. Each agent is paid for answering its cue in its team's way.

The two of `red` repeat a cue of three; `blue` gives the opposite of one of two. An episode has
four steps, so the best return is 4, and random play gets 4/3 as red and 2 as blue.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STEPS = 4


def size(agent):
    return 3 if agent.startswith("red") else 2


def answer(agent, cue):
    return int(cue.argmax() if agent.startswith("red") else cue.argmin())


class Duel(ParallelEnv):
    possible_agents = ("red_0", "red_1", "blue_0")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (size(agent),))

    def action_space(self, agent):
        return spaces.Discrete(size(agent))

    def _deal(self):
        self.cues = {a: np.eye(size(a), dtype="f")[self.rng.integers(size(a))] for a in self.agents}
        return self.cues

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.age = list(self.possible_agents), np.random.default_rng(seed), 0
        return self._deal(), {}

    def step(self, actions):
        assert all(self.action_space(a).contains(x) for a, x in actions.items())
        reward = {a: float(x == answer(a, self.cues[a])) for a, x in actions.items()}
        obs, self.age = self._deal(), self.age + 1
        ended = dict.fromkeys(self.agents, self.age == STEPS)
        self.agents = [] if self.age == STEPS else self.agents
        return obs, reward, ended, {}, {}


class Knower:
    def __init__(self, agent, right=True):
        self.agent, self.right = agent, right

    def act(self, obs, mask):
        return (answer(self.agent, obs) + (not self.right)) % size(self.agent)


parallel_env = Duel
