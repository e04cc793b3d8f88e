"""Every random stream of a run, derived from its one seed so that no two coincide."""

import enum
import functools
import json

import numpy as np

_BLOCK = 128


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


def episode_seed(seed: int, copy: int, episode: int) -> int:
    """Derived many at a time, since an episode may cost less than a `SeedSequence` does."""
    block, place = divmod(episode, _BLOCK)
    return _episode_seeds(seed, copy, block).item(place)


@functools.lru_cache(1024)
def _episode_seeds(seed: int, copy: int, block: int) -> np.ndarray:
    sequence = np.random.SeedSequence(seed, spawn_key=(Stream.EPISODES, copy, block))
    return sequence.generate_state(_BLOCK) >> 1


def generator(seed: int, *path: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


def save_generator(rng: np.random.Generator) -> str:
    return json.dumps(rng.bit_generator.state)


def restore_generator(rng: np.random.Generator, saved: str) -> None:
    rng.bit_generator.state = json.loads(saved)
