"""Lightning's DDP strategy, for ranks that have already met and that average by themselves."""

from __future__ import annotations

from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from rlplat.system.distributed.ranks import Ranks


class Started(LightningEnvironment):
    """To Lightning each rank is a node with one device, which something else has started."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._ranks.rank

    def teardown(self) -> None:
        """Lightning's deletes torchrun's WORLD_SIZE, which a script's next run needs."""


class RanksStrategy(DDPStrategy):
    def __init__(self, ranks: Ranks) -> None:
        super().__init__(cluster_environment=Started(ranks))
        self._ranks = ranks

    def _configure_launcher(self) -> None:
        """Lightning's would give each rank every core, whatever `hardware.threads` says."""

    def setup_distributed(self) -> None:
        self.set_world_ranks()

    def configure_ddp(self) -> None:
        """PyTorch's wrapper averages once in a `forward`, and with equal weights.

        A training step here makes many updates, so the `Learner` has an all-reduce of its own.
        """

    def barrier(self, name: str | None = None) -> None:
        """Saving waits for nobody, or a callback that saves in one rank would hang them all."""
        if name != "Trainer.save_checkpoint":
            self._ranks.totals(0)
