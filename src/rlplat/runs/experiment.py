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
from rlplat.callbacks.notices import Notices
from rlplat.callbacks.optimizers import Optimizers
from rlplat.callbacks.profiling import Profiling
from rlplat.callbacks.progress import Progress
from rlplat.callbacks.state import Restoring, guard_saving
from rlplat.callbacks.stopping import Stopping
from rlplat.config import Config
from rlplat.config.run import flatten
from rlplat.console import err
from rlplat.errors import RlplatError
from rlplat.imports import load_class
from rlplat.interrupts import Abandoned
from rlplat.modules.base import AgentModule
from rlplat.runs import preflight
from rlplat.runs.closing import clearly_better, print_closing
from rlplat.runs.trainer import build_callbacks, build_trainer, open_loggers
from rlplat.runs.warm_start import warm_start
from rlplat.secrets import scrub
from rlplat.spec import EnvSpec
from rlplat.storage import atomic, checkpoints
from rlplat.storage.folder import RunFolder
from rlplat.tracking.logger import MlflowLogger
from rlplat.tracking.tags import run_tags
from rlplat.tracking.tracker import Tracker
from rlplat.watchdog import Watchdog
from rlplat.workers.evaluation import Stopped
from rlplat.workers.machine import keep_freed_memory

log = logging.getLogger(__name__)
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

KEPT_COUNTS = ("steps", "agent_steps", "updates")
"""A summary gives these as the checkpoint has them. Faults count even if their steps are lost."""
HURRIED_SECONDS = 5.0
"""How long a signalled run waits for MLflow."""


def run(cfg: Config, folder: RunFolder, interrupts: Watchdog) -> dict[str, Any]:
    """Trains from the folder's newest checkpoint, if any. Only a `Refusal` leaves no summary."""
    origin, before = atomic.read_json(folder.origin), atomic.read_json(folder.summary)
    origin.pop("config", None)
    saved = checkpoints.newest(folder, with_replay=True)
    if (kept := saved["counts"]["steps"] if saved else 0) < before.get("steps", 0):
        log.warning(
            "The run had taken %s steps. Its newest checkpoint is gone, so it goes on from %s.",
            *(f"{before['steps']:,}", f"{kept:,}"),
        )
    with _own_torch_settings(), contextlib.ExitStack() as opened:
        opponents = saved.get("opponents") if saved else None
        plan = preflight.check(cfg, folder.path, origin.get("cores"), saved is not None, opponents)
        if saved is not None:
            plan.source.require_same_as(EnvSpec.from_dict(saved["spec"]))
        torch.set_num_threads(int(cfg.hardware.threads))
        module = load_class(cfg.agent.module, AgentModule, "agent.module")(cfg, plan.source)
        if saved is None:
            warm_start(cfg, module.loss)
        else:
            module.stopped_short = cfg.total_steps in (
                record.get("stopped_short_of") for record in (saved, before)
            )
        tracker = Tracker(folder, str(cfg.tracking.uri), cfg.tracking.experiment)
        run = Run(cfg, folder, module, tracker, interrupts, saved, origin)
        del saved
        callbacks = build_callbacks(cfg, folder)
        fit = _Fit(run, callbacks, opened.enter_context(open_loggers(cfg, folder)))
        err.print(plan.table())
        folder.save_config(cfg)
        atomic.write_json(folder.origin, origin | {"config": cfg.to_dict()})
        folder.summary.unlink(missing_ok=True)
        interrupts.last_resort = fit.give_up
        result, problem = None, None
        try:
            tracker.start(flatten(cfg.to_dict()), run_tags(cfg, folder))
            with module.resources:
                result = fit.run()
        except (Abandoned, Stopped):
            pass
        except RlplatError as error:
            problem = str(error)
        except (Exception, SystemExit):
            problem = f"The run raised an exception.\n{traceback.format_exc().rstrip()}"
    if problem and interrupts.received:  # The signal may have reached its simulator as well.
        log.warning("While it was stopping: %s", problem)
        problem = None
    return fit.conclude(result, problem)


class _Fit:
    """Our callbacks around the user's, in one Trainer."""

    def __init__(self, run: Run, theirs: list[Callback], loggers: list[Logger]) -> None:
        cfg, module = run.cfg, run.module
        self._run, self._stopping, self._loggers = run, Stopping(run), loggers
        self._saver, self._progress = Checkpoints(run), Progress(run)
        self._kept: dict[str, int] = dict(run.saved["counts"]) if run.saved else {}
        """The counts from which a resume would go on."""
        self._resumed_from = self._kept.get("steps", 0)
        ours: list[Callback] = [Loop(run), Optimizers(run), Restoring(run), self._stopping]
        ours += [Notices(run), Health(run, self._saver), Metrics(run)]
        ours += [self._progress] * bool(cfg.trainer.get("enable_progress_bar", True))
        ours += [Profiling(run)] * bool(cfg.trainer.get("profiler"))
        mlflow = MlflowLogger(run.tracker, lambda: (module.tally.steps, module.train_seconds))
        guard_saving(module)
        for callback in theirs:
            guard_saving(callback)
        self._trainer = build_trainer(
            cfg, run.folder, module.place, [*ours, *theirs, self._saver], [mlflow, *loggers]
        )

    def run(self) -> dict[str, Any] | None:
        """Returns the final evaluation, or None if the run was interrupted before it."""
        module, trainer = self._run.module, self._trainer
        module.stop_requested = self._run.stop_requested
        module.begin(self._run.saved, self._run.folder.replay)
        for logger in self._loggers:
            logger.log_hyperparams(flatten(module.saved_settings))
        settled = False
        try:
            with contextlib.closing(self._progress):
                trainer.fit(module, itertools.count(), [0])
        except Exception:
            settled = module.settled
            raise
        finally:
            self._rescue(settled)
        if self._stopping.interrupted:
            return None
        if module.evaluation is None or module.evaluated_at != module.tally.steps:
            module.evaluate()  # It was stopped before its first training step.
        return module.evaluation

    def _rescue(self, settled: bool) -> None:
        self._kept |= self._saver.rescue(self._trainer, settled)

    def give_up(self) -> None:
        """Ends the run in place of a main thread that is stuck."""
        self._rescue(settled=False)
        print_closing(self._run.cfg, self._run.folder, self.conclude(None, None))

    def conclude(self, result: dict[str, Any] | None, problem: str | None) -> dict[str, Any]:
        run, module = self._run, self._run.module
        counts = module.tally.counts()
        counts |= {name: self._kept[name] for name in KEPT_COUNTS if name in self._kept}
        summary = {
            "status": "failed" if problem else "interrupted" if result is None else "finished",
            **{name: count for name, count in counts.items() if name != "episodes"},
            "parameters": sum(weights.numel() for weights in trained(module.loss)),
            "resumed_from_step": self._resumed_from,
            "train_seconds": round(module.train_seconds, 3),
            "mlflow_run_id": run.tracker.run_id,
            "eval": result or {"episodes": 0},
        } | ({"error": scrub(problem)} if problem else {})
        if result is not None and not module.out_of_budget:
            summary["stopped_short_of"] = run.cfg.total_steps
        best = self._saver.best
        by_return = run.cfg.eval.metric == "return"
        if (
            result
            and by_return
            and best.get("step") != counts["steps"]
            and clearly_better(best, result)
        ):
            summary["best"] = best
        with run.interrupts.shield():
            if run.interrupts.received:
                return run.tracker.conclude(summary, patience=HURRIED_SECONDS)
            return run.tracker.conclude(summary)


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
