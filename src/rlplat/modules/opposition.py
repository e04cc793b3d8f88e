"""Those whom one run plays against, and what its checkpoints hold of them."""

from __future__ import annotations

import functools

from rlplat.algorithms.base import Algorithm
from rlplat.config import Config
from rlplat.envs.source import EnvSource
from rlplat.experience.contestants import Contestant
from rlplat.experience.past_selves import PastSelves
from rlplat.modules.opponents import Opponents, digest_of
from rlplat.storage.checkpoints import Checkpoint


class Opposition:
    """Nothing is opened until it is asked for, so a checkpoint loads without its simulator."""

    def __init__(
        self,
        cfg: Config,
        source: EnvSource,
        algorithm: Algorithm,
        kept: dict[str, Checkpoint] | None = None,
    ) -> None:
        self._cfg, self._algorithm = cfg, algorithm
        self._opponents = Opponents(source, cfg.tracking.uri, kept)

    @functools.cached_property
    def pool(self) -> PastSelves | None:
        settings = self._cfg.opponent
        return PastSelves(self._algorithm, settings) if settings.kind == "pool" else None

    @functools.cached_property
    def in_training(self) -> Contestant | None:
        return self.pool or self._opponents.of_training(self._cfg)

    @functools.cached_property
    def in_evaluation(self) -> Contestant | None:
        return self._opponents.of_evaluation(self._cfg)

    @property
    def digest(self) -> str | None:
        """Of the weights of the runs that it plays against, once it has begun."""
        return digest_of(self._opponents.kept)

    def begin(self, saved: Checkpoint, step: int) -> None:
        _ = self.in_training, self.in_evaluation  # Now, while their files are sure to be there.
        if self.pool:
            if "pool" in saved:
                self.pool.load_state_dict(saved["pool"]["weights"])
                self.pool.record[:] = saved["pool"]["record"].numpy()
            self.pool.add_if_due(step)

    def frozen_runs(self) -> Checkpoint:
        return {"opponents": self._opponents.kept} if self._opponents.kept else {}

    def state_dict(self) -> Checkpoint:
        pool = self.pool
        return {"pool": {"weights": pool.state_dict(), "record": pool.record}} if pool else {}
