"""CartPole with a witness outside the run, and the means to break that run at a chosen moment.

They talk through files in the working folder, so they reach every process of a run.
"""

import contextlib
import ctypes
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

STEPS = Path("steps")
"""It grows by a byte at every step of training."""
CUE, STRUCK = Path("cue"), Path("struck")
"""Whoever renames the first to the second goes wrong, in the way that the file names."""
EVALUATING = Path("evaluating")
BEGAN = Path("began")
"""The step from which the run's present process trains."""


def claim(*faults: str) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        if (fault := CUE.read_text()) in faults:
            CUE.rename(STRUCK)
            return fault
    return None


class Witnessed(CartPoleEnv):
    def __init__(self, continuous: bool = False) -> None:
        super().__init__()
        self._file = None if EVALUATING.exists() else os.open(STEPS, os.O_WRONLY | os.O_APPEND)
        self._pushes, self._delay = self.action_space, 0.0
        self._actions = gymnasium.spaces.Box(-1, 1, (1,)) if continuous else self._pushes
        self.action_space = self._actions

    def step(self, action: Any) -> Any:
        if self._file is not None:
            os.write(self._file, b".")
        self.action_space = self._pushes
        obs, reward, *rest = super().step(int(np.ravel(action)[0] > 0))
        self.action_space = self._actions
        if self._delay:
            time.sleep(self._delay)
        if not CUE.exists():
            return obs, reward, *rest
        kinds = ["raises", "hangs", "deadlocks", "slows", "prints"]
        if self._file is None:
            kinds = [f"{kind} in evaluation" for kind in kinds]
        elif not EVALUATING.exists():
            kinds += ["NaN observation", "NaN reward"]
        match (claim(*kinds) or "").removesuffix(" in evaluation"):
            case "raises":
                raise ZeroDivisionError("broken on cue")
            case "hangs":
                time.sleep(3600)
            case "deadlocks":
                mutex = ctypes.create_string_buffer(64)
                for _ in range(2):
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            case "slows":
                self._delay = 3.0
            case "prints":
                reader, writer = os.pipe()
                os.close(reader)
                os.dup2(writer, 1)
                print("to a reader who has gone", flush=True)
            case "NaN observation":
                obs = np.full_like(obs, np.nan)
            case "NaN reward":
                reward = np.nan
        return obs, reward, *rest

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


def signal_at(moment: str, number: int, seed: int) -> None:
    """This process signals itself at one of the first files that it handles in that phase."""
    marks = {
        "start-up": lambda path: path.endswith(("config.yaml", "origin.json", "tracking.json")),
        "resuming": lambda path: "checkpoints/" in path and not BEGAN.exists(),
        "saving": lambda path: "checkpoints/" in path and BEGAN.exists(),
        "evaluation": lambda path: path == str(EVALUATING),
    }
    left = [random.Random(seed).randint(1, 2 if moment == "evaluation" else 5)]

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if left[0] and event in ("open", "os.rename") and marks[moment](str(arguments[0])):
            left[0] -= 1
            if not left[0]:
                STRUCK.write_text(moment)
                os.kill(os.getpid(), number)

    sys.addaudithook(hook)


gymnasium.register("Witnessed-v0", "witnessed:Witnessed", max_episode_steps=200)
