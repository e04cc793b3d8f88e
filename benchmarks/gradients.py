"""Two learners' gradient against one learner's on the same total batch, at every update of a run.

python benchmarks/gradients.py

The one learner is plain autograd on the two batches side by side. A gap is the largest difference
in any weight's gradient. The noise within the losses of `sac` and `td3` is held at one value.
"""

import contextlib
import copy
import dataclasses
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from timing import config_of
from torch import Tensor

from rlplat.algorithms.base import results_of
from rlplat.config import Config
from rlplat.learning.groups import views_of
from rlplat.learning.learner import Learner
from rlplat.modules.base import AgentModule
from rlplat.runs import preflight
from rlplat.runs.fit import build_module
from rlplat.spec import Trajectory
from rlplat.sweeps.launchers import forks
from rlplat.system.distributed.peers import Peers

SMAX, PENDULUM = "env=smax agent.num_envs=4", "env=gym env.id=Pendulum-v1 agent.num_envs=2"
CASES = [
    "agent=ppo env=minatar",
    "agent=impala env=cartpole",
    "agent=dqn env=cartpole agent.learning_starts=200",
    "agent=qrdqn env=cartpole agent.learning_starts=200",
    *(f"agent={agent} {PENDULUM} agent.learning_starts=200" for agent in ("sac", "td3")),
    *(f"agent={agent} {SMAX}" for agent in ("mappo", "impala")),
    *(f"agent={agent} {SMAX} agent.learning_starts=200" for agent in ("iql", "qmix")),
]
COMMON = "hardware.learners=2 hardware.device=cpu hardware.num_workers=0 hardware.compile=false"
UPDATES = 20


class Gap(NamedTuple):
    difference: float
    largest: float
    """Of the one learner's gradient."""
    steps: list[int]
    """The steps of living agents in each learner's batch."""


def together(count: int, work: Callable[..., Any], *arguments: Any) -> list[Any]:
    """What `work(peers, *arguments)` returns in each of `count` processes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        learners = [
            forks.start(folder / "output", _learner, folder, rank, count, work, arguments)
            for rank in range(count)
        ]
        for learner in learners:
            learner.join()
        if any(learner.exitcode for learner in learners):
            raise RuntimeError((folder / "output").read_text())
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(count)]


def _learner(folder: Path, rank: int, count: int, work: Callable[..., Any], arguments: Any) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore(str(folder / "store"))
    with contextlib.closing(Peers(store, rank, count, rank)) as peers:
        peers.connect()
        (folder / str(rank)).write_bytes(pickle.dumps(work(peers, *arguments)))
        peers.totals(0)


@contextlib.contextmanager
def module_of(peers: Peers, cfg: Config) -> Iterator[AgentModule]:
    """This learner's, ready to train."""
    source = preflight.check(cfg, Path.cwd()).source if peers.leads else None
    module = build_module(*peers.from_leader((cfg, source)), peers)
    module.load_state_dict(peers.from_leader(module.state_dict()))
    with module.resources:
        module.begin(None, Path.cwd())
        yield module


def side_by_side(batches: list[Trajectory]) -> Trajectory:
    """The shorter ones are padded with steps that are not valid."""
    longest = max(len(batch.valid) for batch in batches)

    def joined(name: str, parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {key: joined(name, [part[key] for part in parts]) for key in parts[0]}
        if not isinstance(parts[0], Tensor):
            return parts[0]
        if name == "hidden":
            return torch.cat(parts)
        filler = torch.zeros_like if name in ("valid", "alive") else torch.clone
        padded = [
            torch.cat([part, *[filler(part[-1:])] * (longest - len(batch.valid))])
            for part, batch in zip(parts, batches, strict=True)
        ]
        return torch.cat(padded, 1)

    names = [field.name for field in dataclasses.fields(Trajectory)]
    return Trajectory(**{x: joined(x, [getattr(batch, x) for batch in batches]) for x in names})


def flat(groups: Iterable[Iterable[Tensor]]) -> Tensor:
    return torch.cat([gradient.flatten() for group in groups for gradient in group])


def gaps(peers: Peers, cfg: Config, updates: int) -> list[Gap]:
    cfg.agent.max_grad_norm = float("inf")
    found, update = [], Learner.update

    def compared(learner: Learner, batch: Trajectory, step: int) -> Any:
        batches, alone = peers.gather(copy.deepcopy(batch)), {}
        for name, loss in results_of(learner.algorithm, side_by_side(batches)).items():
            weights = learner.groups[name].parameters
            alone[name] = torch.autograd.grad(
                loss.total, weights, retain_graph=True, materialize_grads=True
            )
        result = update(learner, batch, step)
        groups = [learner.groups[name] for name in alone]
        averaged = flat(views_of(group.gradient, group.parameters) for group in groups)
        expected = flat(alone.values())
        sizes = (float(x.abs().max()) for x in (averaged - expected, expected))
        found.append(Gap(*sizes, [int(x.valid.sum()) for x in batches]))
        return result

    with (
        module_of(peers, cfg) as module,
        mock.patch.object(Learner, "update", compared),
        mock.patch.object(torch, "randn_like", lambda x: torch.full_like(x, 0.5)),
    ):
        while len(found) < updates:
            module.training_step(0)
    return found


def main() -> None:
    for case in CASES:
        cfg = config_of(f"{case} {COMMON} total_steps=20000 eval.every=0".split())
        found = together(2, gaps, cfg, UPDATES)[0]
        print(
            f"{case}\n  {len(found)} updates, {sum(len(set(x.steps)) > 1 for x in found)} of "
            f"unequal batches: gap {max(x.difference for x in found):.1e}, in gradients up to "
            f"{max(x.largest for x in found):.2g}",
            flush=True,
        )


if __name__ == "__main__":
    main()
