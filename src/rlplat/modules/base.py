"""What every agent family shares: its loss, its optimiser, its counts, and the training step."""

from __future__ import annotations

import contextlib
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule

from rlplat.algorithms.base import Algorithm, build_algorithm
from rlplat.algorithms.learner import Learner
from rlplat.config import Config
from rlplat.envs.source import EnvSource
from rlplat.seeding import Stream, derive
from rlplat.spec import Layout
from rlplat.storage.checkpoints import Checkpoint
from rlplat.tally import Tally

STEP_SECONDS = 0.1
"""How long a training step goes on, so that Lightning's own work is spread thin."""


class Needs(NamedTuple):
    """What a module will allocate, known before it does."""

    batch_rows: int
    """Observations in one update."""
    shared: Layout
    """The arena, if there are workers."""
    rollout: int = 0
    """Bytes, like `replay`."""
    replay: int = 0


class AgentModule(LightningModule):
    """A subclass says how it collects and when it updates, in `cycle`.

    Callbacks act only between cycles, so how cycles fall into training steps changes no result.
    """

    def __init__(self, cfg: Config, source: EnvSource) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.cfg, self.source, self.spec = cfg, source, source.spec
        self.place = torch.device(cfg.hardware.device)
        self.tally = Tally()
        self.train_seconds = 0.0
        self.loss = build_algorithm(self.spec, cfg.agent, derive(cfg.seed, Stream.WEIGHTS))
        self.loss.to(self.place).use_bf16(cfg.hardware.precision == "bf16")
        self.optimiser = Learner(self.loss, cfg, self.tally)
        self.resources = contextlib.ExitStack()
        """Closed when the run ends, however it ends."""

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        raise NotImplementedError

    def start(self) -> None:
        """Allocate, and start workers. On a resume, weights and counts are already restored."""
        raise NotImplementedError

    def cycle(self) -> None:
        """The smallest piece of work after which a checkpoint is consistent."""
        raise NotImplementedError

    def save_progress(self, replay_folder: Path) -> dict[str, Any]:
        """What a resume needs beyond weights, optimiser and counts: tensors and plain data."""
        return {}

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        """Called after `start`, with what `save_progress` gave."""

    def training_step(self, tick: int) -> None:
        tally, pause, began = self.tally, self.next_pause(), time.perf_counter()
        seconds = min(STEP_SECONDS, self.seconds_left)
        try:
            while tally.steps < pause and time.perf_counter() - began < seconds:
                self.cycle()
                if tally.events:
                    break
        finally:
            self.train_seconds += time.perf_counter() - began

    @property
    def seconds_left(self) -> float:
        return (self.cfg.max_time or math.inf) - self.train_seconds

    def next_pause(self) -> int:
        """The step at which the run next evaluates, saves or ends."""
        cfg, step = self.cfg, self.tally.steps
        periods = filter(None, (cfg.eval.every, cfg.checkpoint.every))
        return min([cfg.total_steps, *((step // period + 1) * period for period in periods)])

    def configure_optimizers(self) -> None:
        """None for Lightning to hold: `Learner` also has to run in workers, without it."""

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint["config"], checkpoint["spec"] = self.cfg.to_dict(), self.spec.to_dict()
        checkpoint["counts"], checkpoint["train_seconds"] = self.tally.counts(), self.train_seconds

    def training_state(self, replay_folder: Path) -> Checkpoint:
        """What makes a checkpoint one to resume from, and not only one to play."""
        progress = self.save_progress(replay_folder)
        return {
            "replay_files": progress.pop("replay_files", []),
            "progress": progress,
            "optimiser": self.optimiser.state_dict(),
            "torch_rng": torch.get_rng_state(),
        }

    def begin(self, saved: Checkpoint | None, replay_folder: Path) -> None:
        """Get ready to train, from nothing or from a checkpoint."""
        torch.manual_seed(derive(self.cfg.seed, Stream.WEIGHTS, 1))
        if saved is None:
            self.start()
            return
        self.load_state_dict(saved["state_dict"])
        self.optimiser.load_state_dict(saved["optimiser"])
        self.train_seconds = saved["train_seconds"]
        vars(self.tally).update(saved["counts"])
        self.start()
        self.load_progress(saved["progress"], replay_folder)
        torch.set_rng_state(saved["torch_rng"])
