"""CartPole with a witness outside the run: a file that grows by a byte at every step."""

import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

STEPS, SPOIL = Path("steps"), Path("spoil")


class Witnessed(CartPoleEnv):
    """The copy that removes the file `SPOIL` returns one observation of NaNs."""

    def __init__(self) -> None:
        super().__init__()
        self._file = os.open(STEPS, os.O_WRONLY | os.O_APPEND)

    def step(self, action: Any) -> Any:
        os.write(self._file, b".")
        obs, *rest = super().step(action)
        try:
            SPOIL.unlink()
        except FileNotFoundError:
            return obs, *rest
        return np.full_like(obs, np.nan), *rest

    def close(self) -> None:
        os.close(self._file)


gymnasium.register("Witnessed-v0", "witnessed:Witnessed", max_episode_steps=500)
