"""Where evaluation's environments live, so that no process holds more than training puts in one."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from rlplat.config import Config
from rlplat.envs.game import Purpose
from rlplat.envs.remote import open_envs
from rlplat.envs.source import EnvSource
from rlplat.envs.sync_vector import SyncVectorEnv
from rlplat.envs.vector import VectorEnv
from rlplat.errors import RlplatError
from rlplat.tally import Tally

BESIDE_TRAINING = (
    "This environment cannot be made in a worker, so evaluation opens its own beside training's.\n"
    "If a process can hold only so many, set eval.every=0, or register it in a module and name "
    "that in env.id."
)
_kept: weakref.WeakKeyDictionary[SyncVectorEnv, dict[object, VectorEnv]]
_kept = weakref.WeakKeyDictionary()
"""The workers that evaluate for a training that has none, which would be slow to start again."""


class Seating(NamedTuple):
    rows: int
    """Environments open at one time."""
    workers: int


def envs_a_process(cfg: Config) -> int:
    return math.ceil(cfg.agent.num_envs / max(1, cfg.hardware.workers))


def seating(cfg: Config, source: EnvSource, num_envs: int, occupied: bool) -> Seating:
    """For `num_envs` streams of episodes. `occupied`: training's are in this process."""
    workers = cfg.hardware.workers
    if source.stock or source.vectorised:
        return Seating(num_envs, min(workers, num_envs))
    # Sampled actions come from one generator, so their episodes are the same only side by side.
    side_by_side = not cfg.eval.greedy and source.portable
    rows = num_envs if side_by_side else min(num_envs, cfg.agent.num_envs)
    processes = math.ceil(rows / envs_a_process(cfg))
    if workers or occupied or processes > 1:
        return Seating(rows, max(processes, min(workers, rows)))
    return Seating(rows, 0)


@contextlib.contextmanager
def evaluation_envs(
    cfg: Config,
    source: EnvSource,
    purpose: Purpose,
    seed: int,
    num_envs: int,
    tally: Tally,
    last: bool,
) -> Iterator[VectorEnv]:
    """With `last`, training is over, and its environments in this process may be closed."""
    training = [] if source.stock else source.open_in_this_process()
    if last:
        for envs in training:
            envs.release()
        training = []
    rows, workers = seating(cfg, source, num_envs, bool(training))

    def open_in(workers: int) -> VectorEnv:
        hardware = dataclasses.replace(cfg.hardware, num_workers=workers)
        settings = dataclasses.replace(cfg, hardware=hardware)
        return open_envs(settings, source, purpose, seed, rows, tally)

    if not training:
        with contextlib.closing(open_in(workers)) as opened:
            yield opened
        return
    kept, key = (
        _kept.setdefault(training[0], {}),
        (purpose, seed, rows, workers, source.max_steps, str(source.bots)),
    )
    if key in kept:
        opened = kept.pop(key)
        opened.start_again(0)
    else:
        try:
            opened = open_in(workers if source.portable else 0)
        except RlplatError:
            opened = open_in(0)
        training[0].companions.callback(_close, kept, key)
    with contextlib.ExitStack() as unless_kept:
        unless_kept.callback(opened.close)
        yield opened
        if isinstance(opened, SyncVectorEnv):
            tally.notices.setdefault("evaluation beside training", BESIDE_TRAINING)
        else:
            unless_kept.pop_all()
            kept[key] = opened


def _close(kept: dict[object, VectorEnv], key: object) -> None:
    if key in kept:
        kept.pop(key).close()
