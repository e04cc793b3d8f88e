"""Every random stream of a run, derived from its one seed so that no two coincide."""

import enum
import json

import numpy as np


class Stream(enum.IntEnum):
    """Saved runs resume on these numbers: add to them, never change them."""

    WEIGHTS = 0
    EPISODES = 1
    ACTIONS = 2
    BATCHES = 3
    EVALUATION = 4
    WORKERS = 5


def derive(seed: int, *path: int) -> int:
    """A seed for the stream at `path`. It has 31 bits, which every simulator accepts."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)


def generator(seed: int, *path: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


def save_generator(rng: np.random.Generator) -> str:
    return json.dumps(rng.bit_generator.state)


def restore_generator(rng: np.random.Generator, saved: str) -> None:
    rng.bit_generator.state = json.loads(saved)
