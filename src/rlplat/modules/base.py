"""What every family of agents shares: its algorithm, its learner, and Lightning's two steps."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from lightning.pytorch import LightningModule
from torch import nn

from rlplat.algorithms.base import Algorithm, Result
from rlplat.config import Config
from rlplat.config.run import merged
from rlplat.config.schedules import Schedules
from rlplat.envs.source import EnvSource
from rlplat.errors import Refusal, RunFailed
from rlplat.experience.contestants import bots_among
from rlplat.experience.evaluation.play import Stopped, evaluate, metrics_of
from rlplat.learning.learner import Learner
from rlplat.learning.policies import build_algorithm, policies_of
from rlplat.modules.compiling import why_eager
from rlplat.modules.lockstep import Lockstep
from rlplat.modules.opposition import Opposition
from rlplat.spec import EnvSpec, Layout, Trajectory
from rlplat.storage import checkpoints
from rlplat.storage.approvals import trusting
from rlplat.storage.checkpoints import Checkpoint
from rlplat.storage.weights import ALGORITHM, load_weights
from rlplat.system.devices.generators import (
    forked,
    random_state,
    seed_torch,
    set_random_state,
    state_key,
)
from rlplat.system.devices.tf32 import tf32
from rlplat.system.devices.transfers import CPU
from rlplat.system.distributed.ranks import ALONE, Ranks
from rlplat.system.imports import load_class
from rlplat.system.seeding import Stream, derive, seed_globals
from rlplat.tally import Tally
from rlplat.tracking.locate import locate

log = logging.getLogger(__name__)

STEP_SECONDS = 0.1
"""How often a long piece of work looks up, to see if the run should stop."""
ENTRIES_A_RUN = 200
MOST_STEPS = 1000
"""In a training step: enough that Lightning's own work is spread thin."""
LONGEST_STEP_SECONDS = 10.0


class Needs(NamedTuple):
    """What a module will allocate, known before it does."""

    batch_rows: int
    """Observations in one update."""
    shared: Layout
    """The arena, if there are workers."""
    rollout: int = 0
    """Bytes, like `replay`."""
    replay: int = 0
    updates: float = 0
    """About how many the whole run makes. By default, one for each unroll of all environments."""
    batch_steps: int = 0
    """The length of a batch's sequences. By default `agent.unroll_length`."""


class AgentModule(LightningModule):
    """A subclass says how it collects and when it updates, in `cycle`.

    A training step is some cycles, an epoch runs up to an evaluation, and evaluation is
    validation. Callbacks act only between cycles, when a checkpoint is consistent.
    """

    keeps_in_step: ClassVar[bool] = False
    """A subclass with its own `cycle` or `save_progress` sets it, to serve several learners."""

    def __init__(self, cfg: Config, source: EnvSource) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.cfg, self.source, self.spec = cfg, source, source.spec
        self.saved_settings = cfg.to_dict()
        """As the run began: schedules go on to change `cfg.agent`."""
        self.train_device = torch.device(cfg.hardware.device)
        self.tally = Tally()
        self.train_seconds = 0.0
        self.loss = build_algorithm(self.spec, cfg.agent, derive(cfg.seed, Stream.WEIGHTS))
        vars(self)["loss"] = self.loss  # PyTorch would find it only after a failed look-up.
        self.loss.to(self.train_device).use_bf16(cfg.hardware.precision == "bf16")
        self.policies = policies_of(self.loss)
        self.learners = {
            name: Learner(policy.algorithm, cfg, self.tally, name)
            for name, policy in self.policies.items()
        }
        self.opposition = Opposition(cfg, source, self.loss)
        self.resources = contextlib.ExitStack()
        """Closed when the run ends, however it ends."""
        self.evaluations, self.evaluated_at = 0, 0
        self.evaluation: dict[str, Any] | None = None
        """The latest that this process has made."""
        self.stop_requested: Callable[[], bool] = lambda: False
        self.save_by = math.inf
        """The time, on the monotonic clock, at which the next checkpoint falls due."""
        self.settled = True
        """False within a training step, and after one that raised."""
        self.stopped_short = False
        """A callback ended training before this process began, so only evaluation is left."""
        self._deferred: list[Callable[[Path], None]] | None = None
        self.ranks: Ranks = ALONE
        self._whole, self._lockstep = cfg, Lockstep(ALONE, self.tally, self.loss)

    def join(self, ranks: Ranks, whole: Config) -> None:
        """Become one of several learners. `whole` has the totals, of which `cfg` is a share."""
        self.ranks, self._whole, self.saved_settings = ranks, whole, whole.to_dict()
        for learner in self.learners.values():
            learner.average_over(ranks)

    @property
    def optimiser(self) -> Learner:
        """The learner of the only policy."""
        return self._learner_of(None)

    def _learner_of(self, policy: str | None) -> Learner:
        if policy not in self.learners:
            raise RunFailed(
                f"With agent.policies={self.cfg.agent.policies} each policy has a learner of its "
                "own, and this module named none.\nCall learn_from with batch.policy set to one of "
                f"{', '.join(map(str, self.learners))}, or use agent.policies=shared."
            )
        return self.learners[policy]

    @property
    def compile_seconds(self) -> float:
        return sum(learner.compile_seconds for learner in self.learners.values())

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
        """What a resume needs beyond weights, optimisers and counts: tensors and plain data."""
        return {}

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        """Called after `start`, with what `save_progress` gave."""

    def share_progress(self, saved: list[dict[str, Any]], replay_folder: Path) -> None:
        """In its place, with what each learner gave, if there were then more or fewer."""

    def run_cycle(self) -> None:
        """A cycle at the schedules' values, and what the pool of past selves makes of it."""
        tally, known = self.tally, len(self.tally.finished)
        self.scheduled.apply(tally.steps)
        self.cycle()
        if pool := self.opposition.pool:
            pool.count(self._lockstep.all_episodes(tally.finished[known:]))
            pool.add_if_due(tally.steps)

    def learn_from(self, batch: Trajectory, step: int) -> Result | None:
        """One update at the rates of `step`, and what follows it. None if it was dropped."""
        learner = self._learner_of(batch.policy)
        if (result := learner.update(batch, step)) is not None:
            learner.algorithm.after_update(learner.updates)
        return result

    def training_step(self, tick: int) -> None:
        tally, began = self.tally, self._clock()
        stride = max(1, min(MOST_STEPS, self.cfg.total_steps // ENTRIES_A_RUN))
        end = min(self.next_pause(), (tally.steps // stride + 1) * stride)
        until_save = max(self.save_by - time.monotonic(), STEP_SECONDS)
        deadline = began + min(LONGEST_STEP_SECONDS, self.seconds_left, until_save)
        if self.evaluation_due or self.stopped_short:  # It was saved just before an evaluation.
            return
        self.settled, lockstep = False, self._lockstep
        try:
            with lockstep.sharing_news():
                pause = lockstep.agree(self._clock() >= deadline or self.stop_requested())
                while tally.steps < end and not pause:
                    self.run_cycle()
                    late = self._clock() >= deadline
                    pause = lockstep.agree(late or bool(tally.events) or self.stop_requested())
        finally:
            self.train_seconds += self._clock() - began
        self.train_seconds = self.ranks.from_leader(self.train_seconds)
        self.scheduled.apply(tally.steps)
        self.settled = True

    def _clock(self) -> float:
        """It stands still for the compiler, so that `max_time` does not depend on the cache."""
        return time.perf_counter() - self.compile_seconds

    def validation_step(self, tick: int) -> None:
        self.log_exactly(metrics_of(self.evaluate()))

    def evaluate(self) -> dict[str, Any]:
        """Plays `eval.episodes` episodes, and returns what `summary.json` holds under `eval`."""
        result = self.evaluate_weights(None, None)
        self.evaluation, self.evaluated_at = result, self.tally.steps
        self.evaluations += 1
        return result

    def evaluate_weights(self, saved: Checkpoint | None, seed: int | None) -> dict[str, Any]:
        """The same for a checkpoint of this run, or else the present weights, on `seed`'s episodes.

        The first learner plays, and the others wait for its result.
        """
        played, algorithm = None, self.loss
        if self.ranks.leads:
            if saved is not None:
                algorithm = build_algorithm(self.spec, self.cfg.agent)
                load_weights(algorithm, saved, ALGORITHM)
            with contextlib.suppress(Stopped):
                played = self._play(algorithm, seed)
        if (result := self.ranks.from_leader(played)) is None:
            raise Stopped
        return result

    def _play(self, algorithm: Algorithm, seed: int | None) -> dict[str, Any]:
        def watch(_envs: object) -> None:
            if self.stop_requested():
                raise Stopped

        if not self.cfg.eval.episodes:
            return {"episodes": 0}
        with forked(self.train_device):
            return evaluate(
                self.cfg,
                self.source,
                algorithm,
                watch,
                restarts=self.tally,
                last=self.out_of_budget or bool(self._trainer and self._trainer.should_stop),
                step=self.tally.steps,
                opponent=self.opposition.in_evaluation,
                seed=seed,
            )

    def log_exactly(self, metrics: dict[str, float]) -> None:
        """`log` would round a Python number to float32."""
        for name, value in metrics.items():
            self.log(name, torch.tensor(value, dtype=torch.float64), batch_size=1)

    def configure_optimizers(self) -> Any:
        """The algorithm's own. Those of a subclass take their place, and the learner steps them."""
        return [x for learner in self.learners.values() for x in learner.optimizers]

    @property
    def seconds_left(self) -> float:
        return (self.cfg.max_time or math.inf) - self.train_seconds

    @property
    def out_of_budget(self) -> bool:
        return self.tally.steps >= self.cfg.total_steps or self.seconds_left <= 0

    @property
    def evaluation_due(self) -> bool:
        period = self.cfg.eval.every
        return bool(period and self.tally.steps // period > self.evaluated_at // period)

    def next_pause(self) -> int:
        """The step at which the run next evaluates, saves or ends."""
        cfg, step = self.cfg, self.tally.steps
        periods = filter(None, (cfg.eval.every, cfg.checkpoint.every))
        return min([cfg.total_steps, *((step // period + 1) * period for period in periods)])

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint["config"], checkpoint["spec"] = self.saved_settings, self.spec.to_dict()
        checkpoint.update(self.standing())

    def standing(self) -> Checkpoint:
        kept = self.opposition.frozen_runs()
        return {"counts": self.tally.counts(), "train_seconds": self.train_seconds} | kept

    @contextlib.contextmanager
    def deferred_writes(self) -> Iterator[list[Callable[[Path], None]]]:
        """Meanwhile `write_files` only lists its work, for a snapshot that may never be saved."""
        self._deferred = []
        try:
            yield self._deferred
        finally:
            self._deferred = None

    def write_files(self, write: Callable[[Path], None], replay_folder: Path) -> None:
        if self._deferred is None:
            write(replay_folder)
        else:
            self._deferred.append(write)

    def training_state(self, replay_folder: Path) -> Checkpoint:
        """What makes a checkpoint one to resume from, and not only one to play."""
        progress = self.save_progress(replay_folder)
        files = list(progress.pop("replay_files", []))
        own: Checkpoint = {"progress": progress}
        own |= {state_key(device): random_state(device) for device in (CPU, self.train_device)}
        if not self.ranks.leads:  # A checkpoint is the leader's, with all that differs in others.
            own["replay_files"] = files
            own["learners"] = {name or "": x.own_state() for name, x in self.learners.items()}
            own["state_dict"] = {
                n: x
                for n, x in self.state_dict(keep_vars=True).items()
                if not isinstance(x, nn.Parameter)
            }
            self.ranks.to_leader(checkpoints.detached(own))
            return own
        if others := self.ranks.to_leader(own):
            files += [name for other in others for name in other.pop("replay_files")]
            own["ranks"] = others
        return (
            self.opposition.progress()
            | own
            | {
                "replay_files": files,
                "learners": {name or "": x.state_dict() for name, x in self.learners.items()},
                "evaluations": [self.evaluations, self.evaluated_at],
            }
        )

    def begin(self, saved: Checkpoint | None, replay_folder: Path) -> None:
        """Get ready to train, from nothing or from a checkpoint."""
        if self.train_device != CPU:
            self.resources.enter_context(forked(self.train_device))
            self.resources.enter_context(tf32(self.cfg.hardware.tf32))
        seed_globals(derive(self.cfg.seed, Stream.GLOBAL))
        seed_torch(self.train_device, derive(self.cfg.seed, Stream.WEIGHTS, 1))
        self.scheduled = Schedules(self.cfg.agent)
        self.compiles = not why_eager(self._whole, self.loss, self.needs(self._whole, self.loss))
        for learner in self.learners.values() if self.compiles else ():
            learner.compile(required=self.cfg.hardware.compile is True)
        ranks, others = self.ranks, (saved or {}).get("ranks", [])
        as_many = 1 + len(others) == ranks.size
        if saved is not None:
            saved = _as_saved_by(ranks.rank, saved) if as_many else saved
            self._take_up(saved)
            for name, state in saved.get("learners", {}).items():
                self.learners[name or None].load_state_dict(state)
            self.evaluations, self.evaluated_at = saved.get("evaluations", (0, self.tally.steps))
        self._lockstep = Lockstep(ranks, self.tally, self.loss)
        self.scheduled.apply(self.tally.steps)
        self.opposition.begin(saved or {}, self.tally.steps)
        if bots := bots_among(self.opposition.in_training):
            self.source = dataclasses.replace(self.source, bots=bots)
        self.start()
        if saved is None or "progress" not in saved:
            return
        try:
            if as_many:
                self.load_progress(saved["progress"], replay_folder)
            else:
                self.share_progress([x["progress"] for x in (saved, *others)], replay_folder)
        except Exception as error:
            if not saved.get("lost_files"):
                raise
            log.warning("The run goes on without the rest of its progress: %s", error)
        seed_torch(self.train_device, derive(self.cfg.seed, Stream.WEIGHTS, 1, self.tally.steps))
        for device in (CPU, self.train_device):
            if as_many and state_key(device) in saved:  # It may have been saved on a CPU.
                set_random_state(device, saved[state_key(device)])

    def _take_up(self, saved: Checkpoint, strict: bool = True) -> None:
        load_weights(self, saved, strict=strict)
        self.train_seconds = saved["train_seconds"]
        vars(self.tally).update(saved["counts"])
        self.opposition = Opposition(self.cfg, self.source, self.loss, saved.get("opponents"))

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Path | str,
        map_location: torch.device | str | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        trust_code: bool = False,
    ) -> Self:
        """The run's own kind of module, with its weights and counts, and no environment open.

        It is on `map_location`, or else the CPU. A checkpoint is only ever read as weights.
        """
        path = Path(checkpoint_path)
        with trusting(trust_code):
            saved, folder = locate(path)
        cfg = folder.adopt(saved["config"])
        cfg.hardware.device = str(torch.device(map_location or "cpu"))
        kind = load_class(cfg.agent.module, AgentModule, "agent.module")
        if not (issubclass(kind, cls) or issubclass(cls, kind)):
            raise Refusal(f"{path} is of {kind.__name__}. Load it with that, or with AgentModule.")
        source = EnvSource.unopened(cfg.env, EnvSpec.from_dict(saved["spec"]))
        module = (kind if issubclass(kind, cls) else cls)(cfg, source)
        module._take_up(saved, strict is not False)
        module.on_load_checkpoint(saved)
        return module


def _as_saved_by(rank: int, saved: Checkpoint) -> Checkpoint:
    if rank == 0:
        return saved
    own = saved["ranks"][rank - 1]
    return saved | own | {key: merged(saved[key], own[key]) for key in ("learners", "state_dict")}
