"""Reads runs for comparing, from their folders or from MLflow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.config.migration import upgrade_flat
from rlplat.config.run import flatten
from rlplat.errors import Refusal
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder
from rlplat.tracking import journal
from rlplat.tracking.uri import resolve

CURVES = ("eval/return", "train/return")
_STATUS = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "interrupted"}


@dataclass
class Run:
    place: str
    settings: dict[str, str]
    """By dotted key, as text: MLflow keeps them so."""
    status: str
    steps: int = 0
    score: float | None = None
    """The final evaluation's mean return, for a finished run that has one."""
    swept: tuple[str, ...] = ()
    """The keys that its sweep varied."""
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    """For each metric, rows of step, seconds and value."""


def _comparable(settings: dict[str, str]) -> dict[str, str]:
    """Alike in every release, and with a `_target_` under the key that a plain choice has."""
    upgraded = upgrade_flat(settings)
    return {key.removesuffix("._target_"): x for key, x in upgraded.items() if x != "{}"}


def _swept(name: str) -> tuple[str, ...]:
    return tuple(word.partition("=")[0] for word in name.split() if "=" in word)


def read_folders(paths: Iterable[Path]) -> list[Run]:
    """Each path is a run, a sweep, or any folder with some below it."""
    folders: dict[Path, None] = {}
    for path in paths:
        found = list(_run_folders(path)) if path.is_dir() else []
        if not found:
            raise Refusal(f"There are no runs in {path}. Give a sweep's folder, or a run's.")
        folders |= dict.fromkeys(folder.resolve() for folder in found)
    return [_read_folder(RunFolder(path)) for path in folders]


def _run_folders(path: Path) -> Iterator[Path]:
    folder = RunFolder(path)
    if folder.origin.is_file() or (folder.config.is_file() and folder.metrics.is_file()):
        yield path
        return
    for child in sorted(path.iterdir(), key=lambda child: (len(child.name), child.name)):
        if child.is_dir() and not child.is_symlink() and not child.name.startswith("."):
            yield from _run_folders(child)


def _read_folder(folder: RunFolder) -> Run:
    try:
        settings = {key: str(value) for key, value in flatten(folder.read_config()).items()}
        summary, origin = read_json(folder.summary), read_json(folder.origin)
    except (Refusal, ValueError):
        return Run(str(folder), {}, "unreadable")
    entries = journal.read(folder.metrics)[0]
    status = summary.get("status", "unfinished")
    return Run(
        place=str(folder),
        settings=_comparable(settings),
        status="pruned" if folder.pruned.exists() and status != "finished" else status,
        steps=summary.get("steps") or max((entry["step"] for entry in entries), default=0),
        score=summary["eval"].get("return_mean") if status == "finished" else None,
        swept=_swept(origin.get("name", "")),
        curves={
            name: _curve(
                (e["step"], e["seconds"], e["metrics"][name])
                for e in entries
                if name in e["metrics"]
            )
            for name in CURVES
        },
    )


def _curve(rows: Iterable[tuple[float, float, float]]) -> np.ndarray:
    return np.array(sorted(rows), float).reshape(-1, 3)


def read_experiment(name: str, uri: str | None = None) -> list[Run]:
    from rlplat.tracking import store

    with store.reading(resolve(uri)) as client:
        found = [run for run in store.runs_of(client, name) if "agent.name" in run.data.params]
        if not found:
            raise Refusal(f"The experiment {name} has no rlplat runs.")
        return [_read_tracked(client, run) for run in reversed(found)]


def _read_tracked(client: Any, run: Any) -> Run:
    def history(metric: str) -> dict[int, float]:
        return {m.step: m.value for m in client.get_metric_history(run.info.run_id, metric)}

    tags, clock = run.data.tags, history("perf/train_seconds")
    resumed = {
        key.removeprefix("resumed."): x for key, x in tags.items() if key.startswith("resumed.")
    }
    status = _STATUS.get(run.info.status, "unfinished")
    curves = {
        name: _curve((s, clock.get(s, 0.0), x) for s, x in history(name).items()) for name in CURVES
    }
    steps, evaluations = max(clock, default=0), curves["eval/return"]
    evaluated = status == "finished" and len(evaluations) and evaluations[-1, 0] == steps
    return Run(
        place=run.info.run_id,
        settings=_comparable(run.data.params | resumed),
        status=status,
        steps=steps,
        score=float(evaluations[-1, 2]) if evaluated else None,
        swept=_swept(run.info.run_name) if "mlflow.parentRunId" in tags else (),
        curves=curves,
    )
