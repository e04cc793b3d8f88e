"""A wrapper that hides velocities, so that a policy needs memory."""

from collections.abc import Sequence

import gymnasium
import numpy as np


class NoVelocity(gymnasium.ObservationWrapper):
    """Keeps the observation's entries in `keep`: by default, CartPole's position and angle."""

    def __init__(self, env: gymnasium.Env, keep: Sequence[int] = (0, 2)) -> None:
        super().__init__(env)
        whole, self.keep = env.observation_space, list(keep)
        self.observation_space = gymnasium.spaces.Box(whole.low[self.keep], whole.high[self.keep])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self.keep]
