"""Where messages go. Code logs to `rlplat.*`; this decides how that looks."""

import contextlib
import logging
import os
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from rlplat.system.secrets import scrub
from rlplat.system.streams import discard


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit here."""
        self.quiet = True
        discard(self.file)


# Markup is off, so that brackets in a user's text stay brackets.
out = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_log = logging.getLogger("rlplat")
_LABELS = {logging.WARNING: ("warning: ", "yellow"), logging.ERROR: ("error: ", "red")}


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label, style = _LABELS.get(record.levelno, ("", None))
        body = textwrap.indent(scrub(record.getMessage()), " " * len(label))
        with contextlib.suppress(OSError):  # A closed terminal is no reason to lose a run.
            err.print(label + body[len(label) :], style=style)


def show_messages() -> None:
    """Print rlplat's messages on standard error, unless the caller has routed them already."""
    if not _log.handlers:
        _log.addHandler(_Terminal(logging.INFO))
        _log.setLevel(logging.DEBUG)
        _log.propagate = False


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Python's warnings go to the run's log file, and not among our messages."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _log.debug("%s", message)
        yield


class _LogFile(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return scrub(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported where it matters, by the checkpoint that it stops."""


@contextlib.contextmanager
def copy_messages(path: Path) -> Iterator[None]:
    """Append every message to a file as well."""
    handler = _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _log.addHandler(handler)
    try:
        yield
    finally:
        _log.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
