"""Reading and writing checkpoints: tensors and plain data, never arbitrary pickles."""

from __future__ import annotations

import logging
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlplat.config.migration import upgrade
from rlplat.errors import Refusal
from rlplat.storage.atomic import PARTIAL, damage_in, replacing
from rlplat.storage.folder import RunFolder, typed

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
Checkpoint = dict[str, Any]


def write(contents: Checkpoint, path: Path) -> None:
    with replacing(path) as file:
        try:
            torch.save(_as_tensors({"format_version": FORMAT_VERSION} | contents), file)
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
    return contents | ({"config": upgrade(contents["config"])} if "config" in contents else {})


class NewerFormat(Refusal):
    """Not damage, so no reason to fall back on an older checkpoint."""


def newest(folder: RunFolder, with_replay: bool = False) -> Checkpoint | None:
    """The latest checkpoint that is whole, or None if the run never saved one."""
    paths = [path for path in (folder.last, *folder.numbered()) if path.exists()]
    for path in paths:
        try:
            contents = read(path)
            for name in contents.get("replay_files", ()) if with_replay else ():
                if damage := damage_in(folder.replay / name):
                    raise Refusal(f"{typed(path)} needs the replay file {name}: {damage}.")
        except NewerFormat:
            raise
        except Refusal as problem:
            log.warning("%s Falling back to the checkpoint before it.", problem)
        else:
            return contents
    if paths:
        raise Refusal(
            f"Every checkpoint in {folder} is damaged.\n"
            f"Restore one from a backup, or remove {typed(folder.checkpoints)} to start again."
        )
    return None


def prune(folder: RunFolder, keep: int, step: int) -> None:
    """Remove all but the `keep` latest checkpoints up to `step`, and replay that none needs."""
    kept = [path for path in folder.numbered() if path <= numbered_path(folder, step)][:keep]
    for path in {*folder.numbered(), *folder.checkpoints.glob(f"*{PARTIAL}")} - set(kept):
        path.unlink()
    needed: set[str] = set()
    for path in kept if folder.replay.is_dir() else ():
        if not damage_in(path):
            needed.update(torch.load(path, "cpu", weights_only=True, mmap=True)["replay_files"])
    for path in folder.replay.glob("*"):
        if path.name not in needed:
            path.unlink()


def numbered_path(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"step_{step:012}.ckpt"


def _as_tensors(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return torch.from_numpy(item.copy())
    if isinstance(item, np.generic):
        return item.item()
    if isinstance(item, torch.Tensor):
        return item.detach().to("cpu", copy=True)
    if isinstance(item, dict):
        return {key: _as_tensors(value) for key, value in item.items()}
    return [_as_tensors(value) for value in item] if isinstance(item, list) else item
