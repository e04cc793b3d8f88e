"""A trained policy, loaded without Lightning, replay or the simulator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rlplat.algorithms.base import Algorithm, build_algorithm
from rlplat.algorithms.diagnosis import replay_update
from rlplat.config import Config
from rlplat.data.actor import trained_actor
from rlplat.envs.game import codec_for
from rlplat.envs.spaces import MASK
from rlplat.errors import Refusal
from rlplat.runs.locate import locate
from rlplat.seeding import Stream, generator
from rlplat.spec import Agent, EnvSpec, Trajectory
from rlplat.storage import checkpoints
from rlplat.storage.folder import RunFolder, typed
from rlplat.storage.weights import ALGORITHM, load_weights


@dataclass
class Saved:
    cfg: Config
    spec: EnvSpec
    loss: Algorithm


def open_saved(run: Path | str) -> Saved:
    """`run` is a run folder, a checkpoint file or an MLflow run id."""
    return _rebuild(*locate(run))


def _rebuild(contents: checkpoints.Checkpoint, folder: RunFolder, prefix: str = ALGORITHM) -> Saved:
    cfg, spec = folder.adopt(contents["config"]), EnvSpec.from_dict(contents["spec"])
    loss = build_algorithm(spec, cfg.agent)
    load_weights(loss, contents, prefix)
    return Saved(cfg, spec, loss)


class Policy:
    """Acts in the environment's own terms: with several agents, in dicts by agent."""

    def __init__(self, saved: Saved, greedy: bool | None = None) -> None:
        cfg, self.spec = saved.cfg, saved.spec
        greedy = cfg.eval.greedy if greedy is None else greedy
        self._actor = trained_actor(saved.loss, generator(cfg.seed, Stream.ACTIONS), greedy, 1)
        self._codec = codec_for(self.spec)
        self._view = {name: array[0, ...] for name, array in self._actor.row.items()}

    def reset(self) -> None:
        """Forget the episode so far."""
        self._actor.hidden.fill(0)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """`mask` is for an environment that gives it in `info`, not in the observation."""
        if self.spec.multi_agent:
            return self._act(_by_agent(obs), {} if mask is None else _by_agent(mask))
        (agent,) = self.spec.agents
        return self._act({agent: obs}, {agent: mask})[agent]

    def _act(self, obs: Mapping[Agent, Any], masks: Mapping[Agent, Any]) -> dict[Agent, Any]:
        agents, view = [agent for agent in self.spec.agents if agent in obs], self._view
        if obs and not agents:
            raise ValueError(f"obs should be a dict by agent, such as {self.spec.agents[0]!r}")
        view["first"][:] = ~view["valid"]  # An agent that was away starts with no memory.
        view["valid"][:] = [agent in obs for agent in self.spec.agents]
        self._codec.encode(agents, obs, {agent: {MASK: masks.get(agent)} for agent in agents}, view)
        self._actor.act()
        return self._codec.decode(agents, view)


def _by_agent(given: Any) -> Mapping[Agent, Any]:
    return given if isinstance(given, Mapping) else dict(enumerate(given))


def load_policy(run: Path | str, greedy: bool | None = None) -> Policy:
    """`greedy` defaults to the run's `eval.greedy`."""
    return Policy(open_saved(run), greedy)


@dataclass
class NanReplay:
    origin: str | None
    """The first tensor or layer that goes bad, or None if nothing does any more."""
    report: dict[str, Any]
    batch: Any
    """A `Trajectory`; or for an environment's NaN, the step `before` it and what came `after`."""
    loss: Algorithm | None
    """With the weights of that moment: `loss(batch)` repeats the update's forward pass."""


def replay_nan(file: Path | str) -> NanReplay:
    """Runs the batch of a NaN report again. `file` is `nan_events/N.ckpt`, or its `.json`."""
    path = Path(file).with_suffix(".ckpt")
    contents = checkpoints.read(path)
    if "report" not in contents:
        raise Refusal(f"{typed(path)} is not a NaN report. Those are in a run's nan_events/.")
    if "batch" not in contents:
        step = {part: contents[part] for part in ("before", "after")}
        bad = [name for name, values in step["after"].items() if not torch.isfinite(values).all()]
        return NanReplay(bad[0], contents["report"], step, None)
    saved, batch = _rebuild(contents, RunFolder.around(path), ""), Trajectory(**contents["batch"])
    saved.loss.use_bf16(saved.cfg.hardware.precision == "bf16")
    vars(saved.cfg.agent).update(contents.get("scheduled", {}))
    origin = replay_update(saved.loss, batch, contents.get("torch_rng"))
    return NanReplay(origin, contents["report"], batch, saved.loss)
