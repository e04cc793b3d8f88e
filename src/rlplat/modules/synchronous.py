"""Agents that act in the main process. Their workers only step environments."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from rlplat.envs.remote import open_envs
from rlplat.experience.lineup import training_actor
from rlplat.experience.queued import collector_for
from rlplat.modules.base import AgentModule
from rlplat.modules.compiling import repays_acting
from rlplat.system.seeding import Stream, generator, restore_generator, save_generator

log = logging.getLogger(__name__)


class SynchronousModule(AgentModule):
    """Nothing here depends on timing, so a run is repeatable, and resumes, bit for bit."""

    @property
    def records_log_prob(self) -> bool:
        """Whether rows hold the log-probability with which each action was taken."""
        return False

    def start(self) -> None:
        cfg, copies = self.cfg, self.cfg.agent.num_envs
        envs = open_envs(cfg, self.source, "train", cfg.seed, copies, self.tally)
        self.resources.callback(envs.close)
        rng = generator(cfg.seed, Stream.ACTIONS)
        actor = training_actor(
            self.loss, self.opposition.in_training, rng, copies, self.records_log_prob
        )
        if self.compiles and repays_acting(cfg, self.loss):
            actor.compile()
        self.collector = collector_for(cfg, envs, actor, self.tally)
        self.rng = generator(cfg.seed, Stream.BATCHES)

    def save_progress(self, replay_folder: Path) -> dict[str, Any]:
        return {"collector": self.collector.state_dict(), "rng": save_generator(self.rng)}

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        self.collector.load_state_dict(saved["collector"])
        restore_generator(self.rng, saved["rng"])

    def share_progress(self, saved: list[dict[str, Any]], replay_folder: Path) -> None:
        """Episodes start afresh, from seeds and generators that the run has not used."""
        log.info("The run had hardware.learners=%d, so its episodes in flight restart.", len(saved))
        started = max(int(x["collector"]["frame"]["episode"].max()) for x in saved)
        self.collector.envs.frame["episode"][:] = started
        for rng, stream in ((self.collector.actor.rng, Stream.ACTIONS), (self.rng, Stream.BATCHES)):
            restore_generator(
                rng, save_generator(generator(self.cfg.seed, stream, self.tally.steps))
            )
