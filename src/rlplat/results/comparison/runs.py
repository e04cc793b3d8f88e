"""Reads runs for comparing, from their folders or from MLflow."""

from __future__ import annotations

import contextlib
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
from rlplat.tracking import curves, journal
from rlplat.tracking.tags import TUNED_FILES, tuning_tag
from rlplat.tracking.uri import resolve

CURVES = ("eval/return", "train/return")
_ALWAYS_THERE = ("agent.name", "env.name", "seed", "total_steps")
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
    tuned_files: str | None = None
    """Their names with spaces between, or `none`. None for a run that has no record of them."""
    notes: list[str] = field(default_factory=list)
    """What was wrong with its files."""

    @property
    def tuning(self) -> str:
        """`tuned`, `untuned` or `unknown`. A task's settings for any agent tune none of them."""
        if self.tuned_files is None:
            return "unknown"
        own = (x for x in self.tuned_files.split() if x != "none" and "tuned/any/" not in x)
        return "tuned" if any(own) else "untuned"


def _comparable(settings: dict[str, str]) -> dict[str, str]:
    """Alike in every release, and with a `_target_` under the key that a plain choice has.

    Empty if they are not whole.
    """
    if not (settings.keys() >= set(_ALWAYS_THERE) and settings["seed"].isdecimal()):
        return {}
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
    if folder.origin.is_file() or (
        folder.metrics.is_file() and (folder.config.is_file() or folder.last.is_file())
    ):
        yield path
        return
    for child in sorted(path.iterdir(), key=lambda child: (len(child.name), child.name)):
        if child.is_dir() and not child.is_symlink() and not child.name.startswith("."):
            yield from _run_folders(child)


def _read_folder(folder: RunFolder) -> Run:
    notes: list[str] = []
    if not (settings := _settings_of(folder, notes)):
        return Run(str(folder), {}, "unreadable")
    points, summary = curves.read(folder.metrics)[0], read_json(folder.summary)
    if _has_damaged_lines(folder.metrics):
        notes.append("has damaged lines in metrics.jsonl, which its curves do without")
    status, steps, result = (summary.get(key) for key in ("status", "steps", "eval"))
    if not (isinstance(status, str) and curves.is_number(steps) and isinstance(result, dict)):
        notes += [
            "has a damaged summary.json. Mend it with `rlplat resume`"
        ] * folder.summary.exists()
        status, steps, result = "unfinished", 0, {}
    score = result.get("return_mean")
    return Run(
        place=str(folder),
        settings=settings,
        status="pruned" if folder.pruned.exists() and status != "finished" else status,
        steps=steps or max((point.step for point in points), default=0),
        score=score if status == "finished" and curves.is_number(score) else None,
        swept=_swept(str(read_json(folder.origin).get("name", ""))),
        curves={
            name: _curve((p.step, p.seconds, p.value) for p in points if p.name == name)
            for name in CURVES
        },
        tuned_files=tuning_tag(folder).get(TUNED_FILES),
        notes=notes,
    )


def _settings_of(folder: RunFolder, notes: list[str]) -> dict[str, str]:
    """From `config.yaml` or, failing that, from a checkpoint. Empty if neither has them."""
    settings: dict[str, str] = {}
    with contextlib.suppress(Refusal, OSError):
        settings = _as_text(folder.read_config())
    if "health.worker_timeout" in settings:  # It comes last in every release's file, or nearly.
        return settings
    from rlplat.storage import checkpoints

    with contextlib.suppress(Refusal, OSError):
        if saved := checkpoints.newest(folder):
            notes.append("has no whole config.yaml, so its settings are its checkpoint's")
            return _as_text(saved["config"])
    notes.append("has a config.yaml that is cut short, so it may be grouped wrongly")
    return settings


def _as_text(settings: dict[str, Any]) -> dict[str, str]:
    return _comparable({key: str(value) for key, value in flatten(settings).items()})


def _has_damaged_lines(path: Path) -> bool:
    """The last line does not count while it has no end: the run may be writing it."""
    entries, end = journal.read(path)
    lines = path.read_bytes()[:end].split(b"\n") if end else []
    return sum(map(bool, lines)) > sum(map(curves.is_whole, entries))


def _curve(rows: Iterable[tuple[float, float, float]]) -> np.ndarray:
    """Of several rows at one step, the last counts."""
    return np.array(sorted({row[0]: row for row in rows}.values()), float).reshape(-1, 3)


def read_experiment(name: str, uri: str | None = None) -> list[Run]:
    from rlplat.tracking import store

    with store.reading(resolve(uri)) as client:
        found = [run for run in store.runs_of(client, name) if "agent.name" in run.data.params]
        if not found:
            raise Refusal(f"The experiment {name} has no rlplat runs.")
        return [_read_tracked(client, run) for run in reversed(found)]


def _read_tracked(client: Any, run: Any) -> Run:
    def history(metric: str) -> dict[int, float]:
        logged = client.get_metric_history(run.info.run_id, metric)
        return {m.step: m.value for m in sorted(logged, key=lambda m: m.timestamp)}

    tags, clock = run.data.tags, history("perf/train_seconds")
    resumed = {
        key.removeprefix("resumed."): x for key, x in tags.items() if key.startswith("resumed.")
    }
    status = _STATUS.get(run.info.status, "unfinished")
    lines = {
        name: _curve((s, clock.get(s, 0.0), x) for s, x in history(name).items()) for name in CURVES
    }
    steps, evaluations = max(clock, default=0), lines["eval/return"]
    evaluated = status == "finished" and len(evaluations) and evaluations[-1, 0] == steps
    return Run(
        place=run.info.run_id,
        settings=_comparable(run.data.params | resumed),
        status=status,
        steps=steps,
        score=float(evaluations[-1, 2]) if evaluated else None,
        swept=_swept(run.info.run_name) if "mlflow.parentRunId" in tags else (),
        curves=lines,
        tuned_files=tags.get(TUNED_FILES),
    )
