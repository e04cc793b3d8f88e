"""Reading and writing checkpoints: tensors and plain data, never arbitrary pickles."""

from __future__ import annotations

import fnmatch
import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlplat.errors import Refusal
from rlplat.storage.atomic import PARTIAL, damage_in, replacing
from rlplat.storage.folder import NUMBERED, RunFolder, typed
from rlplat.storage.upgrades.checkpoints import upgraded

log = logging.getLogger(__name__)

FORMAT_VERSION = 4
Checkpoint = dict[str, Any]


def write(contents: Checkpoint, path: Path) -> None:
    with replacing(path) as file:
        try:
            torch.save(detached({"format_version": FORMAT_VERSION} | contents), file)
        except RuntimeError as error:
            # PyTorch reports a full disk as a failed check of its own, with the cause behind it.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read(path: Path) -> Checkpoint:
    if damage := damage_in(path):
        raise Refusal(f"{typed(path)} cannot be read: {damage}.")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise Refusal(
            f"{typed(path)} holds more than tensors and plain data, so it is not opened."
        ) from None
    if not isinstance(contents, dict) or "format_version" not in contents:
        raise Refusal(f"{typed(path)} is not an rlplat checkpoint.")
    if contents["format_version"] > FORMAT_VERSION:
        raise NewerFormat(
            f"{typed(path)} has format {contents['format_version']}, and this rlplat reads up to "
            f"{FORMAT_VERSION}. Upgrade rlplat."
        )
    return upgraded(contents)


class NewerFormat(Refusal):
    """Not damage, so no reason to fall back on an older checkpoint."""


def newest(
    folder: RunFolder, with_replay: bool = False, quietly: bool = False
) -> Checkpoint | None:
    """The latest checkpoint that is whole, or None if the run never saved one.

    `with_replay`, a damaged replay file sends it back by one, if that one has all of its own. Else
    `lost_files` names those that the run must do without.
    """
    level = logging.DEBUG if quietly else logging.WARNING
    full = [path for path in (folder.last, *folder.numbered()) if path.exists()]
    whole = _whole(full, level)
    latest = next(whole, None)
    if latest is None:
        return _weights_alone(folder, bool(full), level)
    newer = [path for path in full if path > numbered_path(folder, _steps(latest))]
    if found := next(_whole(newer, logging.DEBUG), None):
        log.log(level, "last.ckpt is older than step %s, which is taken.", f"{_steps(found):,}")
        latest, whole = found, _whole(folder.numbered(), logging.DEBUG)
    if with_replay and (lost := _lost_files(folder, latest)):
        earlier = whole if (folder.replay / lost[0]).exists() else ()
        before = next((x for x in earlier if _steps(x) < _steps(latest)), None)
        if before is None or _lost_files(folder, before):
            return latest | {"lost_files": lost}
        problem = f"The replay file {lost[0]} is damaged."
        log.log(level, "%s Falling back to the checkpoint before it.", problem)
        return before
    return latest


def _steps(contents: Checkpoint) -> int:
    return int(contents.get("counts", {}).get("steps", 0))


def _whole(paths: Iterable[Path], level: int) -> Iterator[Checkpoint]:
    for path in paths:
        try:
            yield read(path)
        except NewerFormat:
            raise
        except Refusal as problem:
            log.log(level, "%s Falling back to the checkpoint before it.", problem)


def _lost_files(folder: RunFolder, contents: Checkpoint) -> list[str]:
    return [name for name in contents.get("replay_files", ()) if damage_in(folder.replay / name)]


def _weights_alone(folder: RunFolder, had_some: bool, level: int) -> Checkpoint | None:
    others = [*folder.best.parent.glob(folder.best.name), *folder.model_checkpoints.rglob("*.ckpt")]
    if found := max(_whole(others, logging.DEBUG), key=_steps, default=None):
        log.log(
            level,
            "Only weights are left in %s, from step %s. Training goes on from them with a new "
            "optimiser, new episodes and no replay.",
            *(folder, f"{_steps(found):,}"),
        )
        return found
    if had_some:
        raise Refusal(
            f"Every checkpoint in {folder} is damaged.\nCopy a whole one to {typed(folder.last)}, "
            "from a backup or from the artifacts of its MLflow run."
        )
    return None


def prune(folder: RunFolder, keep: int, step: int) -> None:
    """Remove all but the `keep` latest checkpoints up to `step`, and replay that none needs.

    A replay file serves an unbroken series of checkpoints, so only those next to the ones that go
    have to be read, however many are kept.
    """
    names = sorted(os.listdir(folder.checkpoints), reverse=True)  # noqa: PTH208  (a Path is slow)
    numbered = fnmatch.filter(names, NUMBERED)
    limit = numbered_path(folder, step).name
    kept = [name for name in numbered if name <= limit][:keep]
    gone = {*numbered, *(name for name in names if name.endswith(PARTIAL))} - set(kept)
    unneeded: set[str] = set()
    if folder.replay.is_dir():
        neighbours = {name: _replay_files(folder, name) for name in {*kept[:2], *kept[-1:]}}
        if len(neighbours) == len(kept):
            unneeded = {path.name for path in folder.replay.iterdir()}
        elif None not in neighbours.values():
            unneeded = {file for name in gone for file in _replay_files(folder, name) or ()}
        unneeded &= {path.name for path in folder.replay.iterdir()}  # A name may lead elsewhere.
        unneeded -= {file for files in neighbours.values() for file in files or ()}
    for name in gone:
        (folder.checkpoints / name).unlink()
    for name in unneeded:
        (folder.replay / name).unlink(missing_ok=True)


def _replay_files(folder: RunFolder, name: str) -> list[str] | None:
    path = folder.checkpoints / name
    if damage_in(path):
        return None
    return list(torch.load(path, "cpu", weights_only=True, mmap=True).get("replay_files", ()))


def numbered_path(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"step_{step:012}.ckpt"


def detached(item: Any) -> Any:
    """A copy that shares no array with the original, and has tensors for NumPy's arrays."""
    if isinstance(item, np.ndarray):
        return torch.from_numpy(item.copy())
    if isinstance(item, np.generic):
        return item.item()
    if isinstance(item, torch.Tensor):
        return item.detach().to("cpu", copy=True)
    if isinstance(item, dict):
        return {key: detached(value) for key, value in item.items()}
    return [detached(value) for value in item] if isinstance(item, list) else item
