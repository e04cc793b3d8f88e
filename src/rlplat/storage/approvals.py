"""A record of the code that this user has trained with, and `--trust-code`.

The record is a folder of empty files in the user's home, each named by a digest of what it
approves. Nothing in a run says that it is trusted, so a sender has nothing to forge.
"""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlplat.system.folders import state_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trust:
    """What one command trusts. It hands this to its jobs, which may not see the user's home."""

    everything: bool = False
    digests: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)


_current = contextvars.ContextVar[Trust | None]("trust", default=None)


def current() -> Trust:
    return _current.get() or Trust()


@contextlib.contextmanager
def trusting(trust_code: bool) -> Iterator[None]:
    """The span of one command. With `trust_code`, any run that it opens may run its code."""
    outer = current()
    token = _current.set(replace(outer, everything=outer.everything or trust_code))
    try:
        yield
    finally:
        _current.reset(token)


def inherit(trust: Trust) -> None:
    """For a process that another has started: it trusts what that one does."""
    _current.set(trust)


def is_approved(*facts: object) -> bool:
    digest, known = _digest(facts), current().digests
    if os.path.exists(state_folder() / "approved" / digest):  # noqa: PTH110  (never raises)
        known.add(digest)
    return digest in known


def approve(*facts: object) -> None:
    """Records plain data, such as a folder and a call that was made from it."""
    digest, folder = _digest(facts), state_folder() / "approved"
    current().digests.add(digest)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / digest).touch()
    except OSError as error:
        warn_once(
            f"Cannot write to {folder}: {error.strerror}.\nSo a run with code of your own will "
            "need --trust-code. To avoid that, set XDG_STATE_HOME to a folder that you can write."
        )


def warn_once(message: str) -> None:
    """A command opens a run several times, as it checks and then builds."""
    if message not in current().warnings:
        current().warnings.add(message)
        log.warning("%s", message)


def is_own_folder(folder: Path | str) -> bool:
    """Whether this user has started a run from that working folder."""
    return is_approved("folder", str(folder))


def approve_folder(folder: Path | str) -> None:
    approve("folder", str(folder))


def _digest(facts: tuple[object, ...]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
