"""One checkpoint from the states of all ranks, and each rank's share of it again."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from rlplat.config.run import merged
from rlplat.storage.checkpoints import Checkpoint, detached
from rlplat.system.devices.generators import random_state, seed_torch, set_random_state, state_key
from rlplat.system.devices.transfers import CPU
from rlplat.system.distributed.ranks import Ranks
from rlplat.system.seeding import Stream, derive

if TYPE_CHECKING:
    from rlplat.modules.base import AgentModule

log = logging.getLogger(__name__)


def state_of_all_ranks(module: AgentModule, progress: dict[str, Any]) -> Checkpoint:
    """A checkpoint is the leader's, with all that differs in the others under `ranks`."""
    own: Checkpoint = {"replay_files": list(progress.pop("replay_files", [])), "progress": progress}
    own |= {state_key(device): random_state(device) for device in (CPU, module.train_device)}
    if not module.ranks.leads:
        own["learners"] = {name or "": x.own_state() for name, x in module.learners.items()}
        tensors = module.state_dict(keep_vars=True)
        own["state_dict"] = {n: x for n, x in tensors.items() if not isinstance(x, nn.Parameter)}
        module.ranks.to_leader(detached(own))
        return own
    if others := module.ranks.to_leader(own):
        own["replay_files"] += [name for other in others for name in other.pop("replay_files")]
        own["ranks"] = others
    own["learners"] = {name or "": x.state_dict() for name, x in module.learners.items()}
    return own | module.opposition.state_dict() | module.evaluations.state_dict()


def as_saved_by(ranks: Ranks, saved: Checkpoint) -> Checkpoint:
    """With this rank's own state, if the run had as many ranks. Else as the leader saved it."""
    if ranks.leads or not _had_as_many(ranks, saved):
        return saved
    own = saved["ranks"][ranks.rank - 1]
    return saved | own | {key: merged(saved[key], own[key]) for key in ("learners", "state_dict")}


def restore_progress(module: AgentModule, saved: Checkpoint, replay_folder: Path) -> None:
    """What the module has saved for itself, and PyTorch's generators."""
    as_many = _had_as_many(module.ranks, saved)
    try:
        if as_many:
            module.load_progress(saved["progress"], replay_folder)
        else:
            each = [x["progress"] for x in (saved, *saved.get("ranks", []))]
            module.share_progress(each, replay_folder)
    except Exception as error:
        if not saved.get("lost_files"):
            raise
        log.warning("The run goes on without the rest of its progress: %s", error)
    seed_torch(module.train_device, derive(module.cfg.seed, Stream.WEIGHTS, 1, module.tally.steps))
    for device in (CPU, module.train_device):
        if as_many and state_key(device) in saved:  # It may have been saved on a CPU.
            set_random_state(device, saved[state_key(device)])


def _had_as_many(ranks: Ranks, saved: Checkpoint) -> bool:
    return 1 + len(saved.get("ranks", [])) == ranks.size
