"""Things that work only with the right secret."""

import os
from typing import ClassVar

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from hydra.experimental.callback import Callback as HydraCallback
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


class Told(CartPoleEnv):
    """Takes any arguments, and keeps those of the newest of its kind."""

    latest: ClassVar[dict] = {}

    def __init__(self, render_mode=None, **arguments):
        Told.latest = arguments
        super().__init__()


class Wrapper(gym.Wrapper):
    def __init__(self, env, webhook):
        require(webhook)
        super().__init__(env)


class HydraReporter(HydraCallback):
    def __init__(self, address):
        self.address = address

    def on_job_start(self, config, **_):
        require(self.address, os.environ["FOR_THE_JOB"])


gym.register("Told-v0", Told, max_episode_steps=20)
gym.register("Gated-v0", Gated, max_episode_steps=20)
