"""A whole run: check, build, fit, evaluate, close."""

from __future__ import annotations

import contextlib
import itertools
import logging
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from rlplat.algorithms.learner import trained
from rlplat.callbacks.base import Run
from rlplat.callbacks.checkpoints import AtomicFiles, Checkpoints
from rlplat.callbacks.evaluation import Evaluation
from rlplat.callbacks.health import Health
from rlplat.callbacks.metrics import Metrics
from rlplat.callbacks.progress import Progress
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
from rlplat.spec import EnvSpec
from rlplat.storage import atomic, checkpoints
from rlplat.storage.folder import RunFolder
from rlplat.tracking.tags import group_of, provenance
from rlplat.tracking.tracker import Tracker
from rlplat.workers.machine import keep_freed_memory

log = logging.getLogger(__name__)
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def run(cfg: Config, folder: RunFolder, interrupts: Interrupts) -> dict[str, Any]:
    """Trains from the folder's newest checkpoint, if any. Only a `Refusal` leaves no summary."""
    origin = atomic.read_json(folder.origin)
    saved = checkpoints.newest(folder, with_replay=True)
    with _own_torch_settings():
        plan = preflight.check(cfg, folder.path, origin.get("cores"))
        _require_same_task(saved, cfg, plan.source)
        torch.set_num_threads(int(cfg.hardware.threads))
        err.print(plan.table())
        folder.save_config(cfg)
        folder.summary.unlink(missing_ok=True)

        module = load_class(cfg.agent.module, AgentModule, "agent.module")(cfg, plan.source)
        tracker = Tracker(folder, str(cfg.tracking.uri), cfg.tracking.experiment)
        tracker.start(flatten(cfg.to_dict()), _tags(cfg, folder) | origin.get("tags", {}))
        result, problem = None, None
        try:
            with module.resources:
                module.begin(saved, folder.replay)
                result = _fit(Run(cfg, folder, module, tracker, interrupts, {}))
        except Abandoned:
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
        "resumed_from_step": saved["counts"]["steps"] if saved else 0,
        "train_seconds": round(module.train_seconds, 3),
        "mlflow_run_id": tracker.run_id,
        "eval": result or {"episodes": 0},
    } | ({"error": problem} if problem else {})
    return tracker.conclude(summary)


class _Trainer(Trainer):
    @property
    def received_sigterm(self) -> bool:
        """Lightning would exit with status 0 and save nothing. `Stopping` takes the signal."""
        return False


def _fit(run: Run) -> dict[str, Any] | None:
    """Returns the final evaluation, or None if the run was stopped before it."""
    saver, progress, device = Checkpoints(run), Progress(run), run.module.place
    evaluation = Evaluation(run, saver, progress)
    trainer = _Trainer(
        accelerator=device.type,
        devices=[device.index or 0] if device.type == "cuda" else 1,
        callbacks=[Stopping(run), Health(run, saver), Metrics(run), progress, evaluation, saver],
        # Naming the environment keeps Lightning from requeueing by itself under Slurm.
        plugins=[AtomicFiles(), LightningEnvironment()],
        default_root_dir=run.folder.path,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with contextlib.closing(progress):
        trainer.fit(run.module, itertools.count())
    return evaluation.final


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
    threads = torch.get_num_threads()
    keep_freed_memory()
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are slow.
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
