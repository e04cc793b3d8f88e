"""A learner for each of several policies, behind the interface of one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from rlplat.algorithms.base import Algorithm, Result
from rlplat.config import Config
from rlplat.learning.learner import Learner
from rlplat.learning.policies import Policies
from rlplat.spec import Trajectory
from rlplat.system.distributed.ranks import Ranks
from rlplat.tally import Tally


class Learners:
    """Each policy counts its own updates, and its own NaNs in a row."""

    def __init__(self, loss: Policies, cfg: Config, tally: Tally) -> None:
        self.loss = loss
        self._each = {
            name: Learner(member.algorithm, cfg, tally, name)
            for name, member in loss.members.items()
        }
        self._updates = dict.fromkeys(self._each, 0)

    def update(self, batch: Trajectory, step: int) -> Result | None:
        learner = self._each[name := self.loss.name_in(batch)]
        if (result := learner.update(batch, step)) is not None:
            self._updates[name] += 1
            learner.loss.after_update(self._updates[name])
        return result

    def average_over(self, ranks: Ranks) -> None:
        for learner in self._each.values():
            learner.average_over(ranks)

    def compile(self, required: bool) -> None:
        for learner in self._each.values():
            learner.compile(required)

    @property
    def compile_seconds(self) -> float:
        return sum(learner.compile_seconds for learner in self._each.values())

    def listen(self, hooks: Callable[..., None]) -> None:
        for learner in self._each.values():
            learner.listen(hooks)

    def norm_metrics(self) -> dict[str, str]:
        return {key: x for each in self._each.values() for key, x in each.norm_metrics().items()}

    @property
    def optimizers(self) -> list[Optimizer]:
        return [x for learner in self._each.values() for x in learner.optimizers]

    def state_dict(self) -> dict[str, Any]:
        each = {name: learner.state_dict() for name, learner in self._each.items()}
        return {"policies": each, "updates": dict(self._updates)}

    def own_state(self) -> dict[str, Any]:
        return {"policies": {name: learner.own_state() for name, learner in self._each.items()}}

    def restore_frozen(self) -> None:
        for learner in self._each.values():
            learner.restore_frozen()

    def require_resumable(self, saved: dict[str, Any]) -> None:
        for name, learner in self._each.items():
            learner.require_resumable(saved.get("policies", {}).get(name, {}))

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._updates = dict(saved["updates"])
        for name, learner in self._each.items():
            learner.load_state_dict(saved["policies"][name])


def learner_for(loss: Algorithm, cfg: Config, tally: Tally) -> Any:
    return Learners(loss, cfg, tally) if isinstance(loss, Policies) else Learner(loss, cfg, tally)
