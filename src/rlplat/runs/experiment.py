"""A whole run: check, build, fit, evaluate, close."""

from __future__ import annotations

import contextlib
import itertools
import logging
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from rlplat.algorithms.groups import trained
from rlplat.callbacks.base import Run
from rlplat.callbacks.checkpoints import Checkpoints
from rlplat.callbacks.health import Health
from rlplat.callbacks.loop import Loop
from rlplat.callbacks.metrics import Metrics
from rlplat.callbacks.optimizers import Optimizers
from rlplat.callbacks.profiling import Profiling
from rlplat.callbacks.progress import Progress
from rlplat.callbacks.state import Restoring
from rlplat.callbacks.stopping import Stopping
from rlplat.config import Config
from rlplat.config.run import flatten
from rlplat.console import err
from rlplat.envs.source import EnvSource
from rlplat.errors import Refusal, RlplatError
from rlplat.imports import load_class
from rlplat.interrupts import Abandoned, Interrupts
from rlplat.modules.base import AgentModule
from rlplat.runs import preflight
from rlplat.runs.trainer import build_callbacks, build_trainer, open_loggers
from rlplat.runs.warm_start import warm_start
from rlplat.spec import EnvSpec
from rlplat.storage import atomic, checkpoints
from rlplat.storage.folder import RunFolder
from rlplat.tracking.logger import MlflowLogger
from rlplat.tracking.tags import group_of, provenance
from rlplat.tracking.tracker import Tracker
from rlplat.workers.evaluation import Stopped
from rlplat.workers.machine import keep_freed_memory

log = logging.getLogger(__name__)
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def run(cfg: Config, folder: RunFolder, interrupts: Interrupts) -> dict[str, Any]:
    """Trains from the folder's newest checkpoint, if any. Only a `Refusal` leaves no summary."""
    origin = atomic.read_json(folder.origin)
    saved = checkpoints.newest(folder, with_replay=True)
    resumed_from = saved["counts"]["steps"] if saved else 0
    with _own_torch_settings(), contextlib.ExitStack() as opened:
        plan = preflight.check(cfg, folder.path, origin.get("cores"), resuming=saved is not None)
        _require_same_task(saved, cfg, plan.source)
        torch.set_num_threads(int(cfg.hardware.threads))
        module = load_class(cfg.agent.module, AgentModule, "agent.module")(cfg, plan.source)
        if saved is None:
            warm_start(cfg, module.loss)
        tracker = Tracker(folder, str(cfg.tracking.uri), cfg.tracking.experiment)
        run = Run(cfg, folder, module, tracker, interrupts, saved)
        callbacks = build_callbacks(cfg, folder)
        fit = _Fit(run, callbacks, opened.enter_context(open_loggers(cfg, folder)))

        err.print(plan.table())
        folder.save_config(cfg)
        folder.summary.unlink(missing_ok=True)
        tracker.start(flatten(cfg.to_dict()), _tags(cfg, folder) | origin.get("tags", {}))
        result, problem = None, None
        try:
            with module.resources:
                module.begin(saved, folder.replay)
                del saved
                result = fit.run()
        except (Abandoned, Stopped):
            pass
        except RlplatError as error:
            problem = str(error)
        except (Exception, SystemExit):
            problem = f"The run raised an exception.\n{traceback.format_exc().rstrip()}"

    counts = module.tally.counts()
    summary = {
        "status": "failed" if problem else "interrupted" if result is None else "finished",
        **{name: count for name, count in counts.items() if name != "episodes"},
        "parameters": sum(weights.numel() for weights in trained(module.loss)),
        "resumed_from_step": resumed_from,
        "train_seconds": round(module.train_seconds, 3),
        "mlflow_run_id": tracker.run_id,
        "eval": result or {"episodes": 0},
    } | ({"error": problem} if problem else {})
    if result is not None and not module.out_of_budget:
        summary["stopped_short_of"] = cfg.total_steps
    return tracker.conclude(summary)


class _Fit:
    """Our callbacks around the user's, in one Trainer."""

    def __init__(self, run: Run, theirs: list[Callback], loggers: list[Logger]) -> None:
        cfg, module = run.cfg, run.module
        self._run, self._stopping, self._loggers = run, Stopping(run), loggers
        saver, self._progress = Checkpoints(run), Progress(run)
        ours: list[Callback] = [Loop(run), Optimizers(run), Restoring(run), self._stopping]
        ours += [Health(run, saver), Metrics(run)]
        ours += [self._progress] * bool(cfg.trainer.get("enable_progress_bar", True))
        ours += [Profiling(run)] * bool(cfg.trainer.get("profiler"))
        mlflow = MlflowLogger(run.tracker, lambda: (module.tally.steps, module.train_seconds))
        self._trainer = build_trainer(
            cfg, run.folder, module.place, [*ours, *theirs, saver], [mlflow, *loggers]
        )

    def run(self) -> dict[str, Any] | None:
        """Returns the final evaluation, or None if the run was interrupted before it."""
        module, trainer = self._run.module, self._trainer
        module.stop_requested = self._run.stop_requested
        for logger in self._loggers:
            logger.log_hyperparams(flatten(module.saved_settings))
        with contextlib.closing(self._progress):
            trainer.fit(module, itertools.count(), [0])
            if self._stopping.interrupted:
                return None
            if module.evaluation is None or module.evaluated_at != module.tally.steps:
                module.evaluate()  # It was stopped before its first training step.
        return module.evaluation


def _tags(cfg: Config, folder: RunFolder) -> dict[str, str]:
    return provenance() | {
        "mlflow.runName": f"{cfg.agent.name} {cfg.env.name} seed={cfg.seed}",
        "group": group_of(cfg),
        "folder": str(folder.path),
    }


def _require_same_task(
    saved: checkpoints.Checkpoint | None, cfg: Config, source: EnvSource
) -> None:
    if saved is None:
        return
    then, now = flatten(saved["config"]["agent"]), flatten(cfg.to_dict()["agent"])
    for key in then.keys() - ({"num_envs"} if cfg.agent.asynchronous else set()):
        if then[key] != now.get(key):
            raise Refusal(
                f"config.yaml has agent.{key}={now.get(key)}, and the checkpoint was trained with "
                f"{then[key]}.\nPut that value back, or start a new run."
            )
    source.require_same_as(EnvSpec.from_dict(saved["spec"]))


@contextlib.contextmanager
def _own_torch_settings() -> Iterator[None]:
    """A caller's threads and random state are as they were afterwards."""
    threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    keep_freed_memory()
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are slow.
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)
