"""Agents whose workers act, each with its own environments and its own copy of the network."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlplat.experience.workers.rollout_worker import POOL, Assignment
from rlplat.experience.workers.shared_weights import SharedWeights
from rlplat.modules.base import AgentModule
from rlplat.spec import Arrays, Layout, prefixed, under
from rlplat.system.processes.pool import open_pool
from rlplat.system.seeding import Stream, derive

log = logging.getLogger(__name__)


class AsynchronousModule(AgentModule):
    worker: Callable[[Assignment, Arrays], Any]
    """The service that each worker runs."""

    def shared_layout(self) -> Layout:
        return self.needs(self.cfg, self.loss).shared

    def share(self, arrays: Arrays) -> None:
        """Fill the arena, before any worker reads it."""
        raise NotImplementedError

    def start(self) -> None:
        cfg, starts = self.cfg, itertools.count()
        layout, past = self.shared_layout(), self.opposition.pool
        if past:
            record: Layout = {"record": (past.record.shape, "float64")}
            layout = layout | prefixed(POOL, SharedWeights.layout(past) | record)
        self.pool = open_pool(cfg, cfg.hardware.workers, layout, self.tally)
        self.resources.callback(self.pool.close)
        self.share(self.pool.arrays)
        if past:
            shared = under(POOL, self.pool.arrays)
            shared["record"][:] = past.record
            past.record, past.added = shared["record"], SharedWeights(past, shared).publish
            past.added(self.tally.steps)

        def builder(worker: int) -> Callable[[Arrays], Any]:
            seed = derive(cfg.seed, Stream.WORKERS, self.tally.steps, next(starts))
            opponent = None if past else self.opposition.in_training
            job = Assignment(cfg, self.source, worker, seed, opponent, self.compiles)
            return functools.partial(self.worker, job)

        self.pool.start(builder)

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        log.info("%s is asynchronous, so its episodes in flight restart.", self.cfg.agent.name)

    def share_progress(self, saved: list[dict[str, Any]], replay_folder: Path) -> None:
        self.load_progress(saved[0], replay_folder)
