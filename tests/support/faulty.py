"""An environment that goes wrong on cue. It imports no PyTorch, so its workers start quickly."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np

from support.tasks import Counter, registered


@registered
class Faulty(Counter):
    """Goes wrong at each step whose count is a multiple of `every`, or at all from `after` on.

    With `once`, the path of a file, only the copy that removes that file does.
    """

    def __init__(self, fault, every=10**9, after=10**9, once=None):
        super().__init__(lengths=(5, 8))
        self.fault, self.every, self.after, self.once, self.steps = fault, every, after, once, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if not ((self.steps % self.every == 0 or self.steps > self.after) and self.claim()):
            return obs, reward, *rest
        match self.fault:
            case "observation":
                return np.float32([np.nan, 0]), reward, *rest
            case "reward":
                return obs, np.inf, *rest
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "exhausted":
                next(iter(()))
            case "handler":
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            case "segfault":
                ctypes.string_at(0)
            case "kill":
                os.kill(os.getpid(), 9)
            case "hang":
                time.sleep(3600)
            case "deadlock":  # in C, where no signal reaches Python
                mutex = ctypes.create_string_buffer(64)
                for _ in range(2):
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            case "slow":
                time.sleep(0.1)
            case "print":
                print("step", self.steps, flush=True)
        return obs, reward, *rest

    def claim(self):
        try:
            return self.once is None or Path(self.once).unlink() is None
        except FileNotFoundError:
            return False


@registered
class Forking(Counter):
    """Has a simulator in a child process, which it ends at once if it is closed at once."""

    def __init__(self):
        super().__init__()
        if not (child := os.fork()):
            time.sleep(60)
            os._exit(0)
        self.child = child

    def close(self):
        os.kill(self.child, signal.SIGTERM)
        os.waitpid(self.child, 0)
