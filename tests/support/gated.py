"""Things that work only with the right secret."""

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from lightning.pytorch import Callback

SECRET = "hunter2-open-sesame"


def require(*given):
    if not all(SECRET in text for text in given):
        raise PermissionError(f"{given} is wrong")


class Gated(CartPoleEnv):
    def __init__(self, api_key, url=SECRET, region=None):
        require(api_key, url)
        super().__init__()


class Reporter(Callback):
    def __init__(self, token):
        require(token)


gym.register("Gated-v0", Gated, max_episode_steps=20)
