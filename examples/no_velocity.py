"""A wrapper that hides CartPole's two velocities, so that a policy needs memory."""

import gymnasium
import numpy as np


class NoVelocity(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        whole = env.observation_space
        self.observation_space = gymnasium.spaces.Box(whole.low[::2], whole.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]
