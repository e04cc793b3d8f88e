"""Import paths and names of earlier releases, which programs and stored runs still hold."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _into(package: str, old: str, names: str) -> dict[str, str]:
    return {old + name: f"{package}.{name}" for name in names.split()}


MODULES = {
    **_into("algorithms", "losses.", "a3c actor_critic base impala ppo"),
    **_into("data", "runtime.", "actor batches collector priorities replay samplers"),
    **_into("workers", "runtime.", "arena evaluation machine pool remote_envs worker"),
    **_into("runs", "", "closing compose experiment launch preflight"),
    **_into("results", "", "comparison export policy video"),
    **_into("envs.tasks", "envs.", "beacon edge_list routing two_step"),
    "envs.copies": "envs.sync_vector",
    "losses.q_learning": "algorithms.dqn",
    "modules.a3c": "modules.hogwild",
    "modules.async_q": "modules.hogwild",
    "modules.dqn": "modules.off_policy",
    "modules.impala": "modules.actor_learner",
    "modules.lock_free": "modules.hogwild",
    "modules.ppo": "modules.on_policy",
    "modules.team_q": "modules.off_policy",
    "runtime.diagnosis": "algorithms.diagnosis",
    "runtime.lock_free": "workers.hogwild",
    "runtime.optimiser": "algorithms.learner",
    "runtime.playing_worker": "workers.rollout_worker",
    "runtime.scoreboard": "data.episode_statistics",
    "runtime.tally": "tally",
    "runtime.unroller": "workers.impala_actor",
}
NAMES = {
    "A3cConfig": "algorithms.a3c.A3cConfig",
    "A3cModule": "modules.hogwild.HogwildModule",
    "AsyncQConfig": "algorithms.async_q.AsyncQConfig",
    "AsyncQModule": "modules.hogwild.HogwildModule",
    "Choices": "maths.actions.ActionDistribution",
    "Copies": "envs.sync_vector.SyncVectorEnv",
    "DqnConfig": "algorithms.dqn.DqnConfig",
    "DqnModule": "modules.off_policy.OffPolicyModule",
    "ImpalaConfig": "algorithms.impala.ImpalaConfig",
    "ImpalaModule": "modules.actor_learner.ActorLearnerModule",
    "LockFreeModule": "modules.hogwild.HogwildModule",
    "LockFreeWorker": "workers.hogwild.HogwildWorker",
    "Loss": "algorithms.base.Algorithm",
    "Optimiser": "algorithms.learner.Learner",
    "PlayingWorker": "workers.rollout_worker.RolloutWorker",
    "PolicyGradientConfig": "algorithms.actor_critic.PolicyGradientConfig",
    "PpoConfig": "algorithms.ppo.PpoConfig",
    "PpoModule": "modules.on_policy.OnPolicyModule",
    "QConfig": "algorithms.dqn.QConfig",
    "ReplayConfig": "algorithms.dqn.ReplayConfig",
    "Scoreboard": "data.episode_statistics.EpisodeStatistics",
    "TeamQConfig": "algorithms.team_q.TeamQConfig",
    "TeamQModule": "modules.off_policy.OffPolicyModule",
    "Tower": "networks.network.Torso",
    "Unroller": "workers.impala_actor.ImpalaActor",
    "apply_overrides": "runs.compose.saved.apply_overrides",
    "build_loss": "algorithms.base.build_algorithm",
    "final_epsilon": "algorithms.async_q.final_epsilon",
    "optimiser_layout": "workers.hogwild.optimiser_layout",
    "tensor_layout": "workers.shared_weights.tensor_layout",
    "trained": "algorithms.groups.trained",
    "film": "results.video.record_video",
    "lock_free_layout": "workers.hogwild.hogwild_layout",
    "sketch_loss": "runs.preflight.trial.sketch_algorithm",
}
_EMPTIED = ("rlplat.losses", "rlplat.runtime")


def current_path(path: str) -> str:
    """Today's dotted path of a module or a class. Any other text comes back as it is."""
    if not path.startswith("rlplat."):
        return path
    inner = path.removeprefix("rlplat.")
    if renamed := NAMES.get(inner.rpartition(".")[2]):
        return f"rlplat.{renamed}"
    for old, new in MODULES.items():
        if f"{inner}.".startswith(f"{old}."):
            return f"rlplat.{new}{inner.removeprefix(old)}"
    return path


def old_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has lost a name, or renamed one."""

    def find(name: str) -> Any:
        if name not in NAMES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, current = NAMES[name].rpartition(".")
        return getattr(importlib.import_module(f"rlplat.{home}"), current)

    return find


class Importer:
    """Importing an old path gives the very module that is at the new one."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        moved = name.rpartition(".")[2] not in NAMES and current_path(name) != name
        if not (moved or name in _EMPTIED):
            return None
        return ModuleSpec(name, self, is_package=not moved)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _EMPTIED:
            current = importlib.import_module(current_path(module.__name__))
            vars(current).setdefault("__getattr__", old_names(current.__name__))
            sys.modules[module.__name__] = current
