"""The one gate for stored runs. A run is data, until its code is the user's own or is trusted."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlplat.errors import Refusal
from rlplat.imports import TRAINED_IN, is_importable, search_also
from rlplat.storage import approvals, code
from rlplat.storage.atomic import read_json
from rlplat.storage.calls import Call, calls_in, group_of, remember, with_opponents
from rlplat.storage.folder import RunFolder

Stored = dict[str, Any]
"""A checkpoint, or as much of one as there is: `config`, `spec`, `origin` and `opponents`."""


class Untrusted(Refusal):
    """A stored run would run code that the user has not agreed to."""

    def __init__(self, message: str, listed: Iterable[str] = ()) -> None:
        if lines := [f"  {line}" for line in listed]:
            advice = "If you trust its author, add --trust-code (in Python, trust_code=True)."
            message = "\n".join([message, *lines, advice])
        super().__init__(message)


def admit(stored: Stored, folder: RunFolder) -> None:
    """Lets a run's code be imported, or refuses it. Call this before anything is built from it.

    Args:
        stored: What was read from the run.
        folder: The run's folder, which holds its `code/`.
    """
    origin = origin_of(stored, folder)
    started_in = str(origin.get("working_folder", ""))
    TRAINED_IN.set(started_in)
    trusted = approvals.current().everything
    if trusted and started_in == str(Path.cwd()) and "code" not in origin:
        remember(stored, started_in)  # An earlier release kept no record of the user's own runs.
    parts = with_opponents(stored)
    theirs = (str(group_of(part, "origin").get("working_folder", "")) for part in parts)
    folders = list(dict.fromkeys([started_in, *theirs]))
    calls = [call for part in parts for call in calls_in(part)]
    foreign = [call for call in calls if not _is_allowed(call, folders)]
    copy = code.Copy(folder, origin)
    if foreign and not trusted:
        raise _untrusted(folder, [*foreign, *copy.names()])
    if foreign and started_in != str(Path.cwd()):
        copy.make_importable()
    for name in folders:
        if foreign or approvals.is_own_folder(name):
            _search(Path(name), calls)
    missing = [call for call in calls if call.package and not is_importable(call.package)]
    if any(copy.holds(call.package) for call in missing):
        if not (trusted or copy.is_approved()):
            raise _untrusted(folder, [*missing, *copy.names()])
        copy.make_importable()


def origin_of(stored: Stored, folder: RunFolder) -> dict[str, Any]:
    """A NaN report and a callback's checkpoint have none of their own."""
    return group_of(stored, "origin") or read_json(folder.origin)


def own_working_folder(folder: RunFolder) -> Path:
    """Where the run was started, if that is the user's own folder. Else it is the present one."""
    name = str(read_json(folder.origin).get("working_folder"))
    return Path(name) if approvals.is_own_folder(name) and Path(name).is_dir() else Path.cwd()


def _is_allowed(call: Call, folders: list[str]) -> bool:
    return any(approvals.is_approved(x, call.identity) for x in folders) or call.is_harmless()


def _search(working_folder: Path, calls: list[Call]) -> None:
    if not working_folder.is_absolute():
        return
    search_also(working_folder)
    for call in calls:
        if call.file:
            search_also((working_folder / call.file).parent)


def _untrusted(folder: RunFolder, listed: list[Call | str]) -> Untrusted:
    name = folder if folder.config.exists() else "This run"
    return Untrusted(
        f"{name} names code that you have not trained with here, and that is more than an "
        "installed class of the expected kind:",
        dict.fromkeys(map(str, listed)),
    )
