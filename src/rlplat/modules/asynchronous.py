"""Agents whose workers act, each with its own environments and its own copy of the network."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlplat.modules.base import AgentModule
from rlplat.seeding import Stream, derive
from rlplat.spec import Arrays, Layout
from rlplat.workers.pool import open_pool
from rlplat.workers.rollout_worker import Assignment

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
        self.pool = open_pool(cfg, cfg.hardware.workers, self.shared_layout(), self.tally)
        self.resources.callback(self.pool.close)
        self.share(self.pool.arrays)

        def builder(worker: int) -> Callable[[Arrays], Any]:
            seed = derive(cfg.seed, Stream.WORKERS, self.tally.steps, next(starts))
            return functools.partial(self.worker, Assignment(cfg, self.source, worker, seed))

        self.pool.start(builder)

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        log.info("%s is asynchronous, so its episodes in flight restart.", self.cfg.agent.name)
