"""The gate for a stored sweep's command, which Hydra composes again to resume or repair it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import HydraException

from rlplat.runs.compose.overrides import parse_override
from rlplat.runs.compose.trees import nested
from rlplat.storage import approvals
from rlplat.storage.calls import calls_in
from rlplat.storage.trust import Untrusted
from rlplat.sweeps.names import settings_in
from rlplat.system.imports import search_also

_PLAIN_HYDRA = re.compile(
    r"hydra/(sweeper|launcher)=\w+|hydra\.mode=\w+|hydra\.(run|sweep)\.dir=[^$]*"
    r"|hydra\.sweeper\.(?!params|_target_)\w+=[^$]*|hydra\.launcher\.\w+=([\d.]+|null)"
)
"""Hydra's other settings can name callbacks, variables, config folders and shell commands."""


def remember_command(working_folder: Path | str, arguments: Iterable[str]) -> None:
    """Approves arguments that the user has just typed for a sweep."""
    for line in arguments:
        if not _is_plain(line):
            approvals.approve(str(working_folder), "argument", line)


def admit_command(manifest: dict[str, Any], job_name: str = "") -> None:
    """Refuses a stored command that could run code, unless it is the user's own or is trusted."""
    working_folder = Path(manifest["working_folder"])
    lines = [x for key in ("arguments", "started_with", "changes") for x in manifest.get(key, ())]
    listed = [
        ascii(line)
        for line in dict.fromkeys([*lines, *arguments_of(job_name)])
        if not (approvals.is_approved(str(working_folder), "argument", line) or _is_harmless(line))
    ]
    is_own = approvals.is_own_folder(working_folder)
    if not is_own and (working_folder / "conf").is_dir():
        listed.append(f"the config files in {str(working_folder / 'conf')!a}")
    if listed and not approvals.current().everything:
        raise Untrusted("The sweep's command was not typed here, and can run code:", listed)
    if listed or is_own:
        search_also(working_folder)
    if listed and working_folder == Path.cwd():
        approvals.approve_folder(working_folder)
        remember_command(working_folder, lines)


def arguments_of(job_name: str) -> list[str]:
    return [f"{key}={value}" for key, value in settings_in(job_name).items()]


def _is_plain(line: str) -> bool:
    return bool(re.fullmatch(r"-m|(?!hydra)\w+(\.\w+)*=[\d.,e_-]+", line))


def _is_harmless(line: str) -> bool:
    if _is_plain(line) or _PLAIN_HYDRA.fullmatch(line.lstrip("+")):
        return True
    # A slash or an @ in a key, and two dots in a choice, can reach any config file.
    if not re.match(r"[+~]*(?!hydra)\w+(\.\w+)*(=|$)", line) or ".." in line:
        return False
    try:
        override = parse_override(line)
    except HydraException:
        return False
    settings = (nested(override.key_or_group, value) for value in _values(override))
    return all(call.is_harmless() for each in settings for call in calls_in({"config": each}))


def _values(override: Override) -> list[Any]:
    if not override.is_sweep_override():
        return [override.value()]
    if isinstance(override.value(), IntervalSweep | RangeSweep):
        return []
    if not override.is_choice_sweep():  # A glob chooses among the shipped config files.
        return []
    return [parse_override(f"key={x}").value() for x in override.sweep_string_iterator()]
