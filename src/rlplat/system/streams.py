"""Standard output and error that cannot fail a run."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def discard(stream: Any) -> None:
    with contextlib.suppress(OSError, ValueError), Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Forgiving:
    """A stream that, once it cannot be written, takes everything and shows nothing."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _Forgiving(found) if name == "buffer" else found

    def __eq__(self, other: object) -> bool:
        """When logging is set up again, absl closes its stream unless that equals `sys.stderr`."""
        return other is self or other is self._stream

    def __hash__(self) -> int:
        return hash(self._stream)

    def write(self, text: Any) -> int:
        self._try("write", text)
        return len(text)

    def writelines(self, lines: Any) -> None:
        self._try("writelines", lines)

    def flush(self) -> None:
        self._try("flush")

    def _try(self, method: str, *arguments: Any) -> None:
        try:
            getattr(self._stream, method)(*arguments)
        except OSError:
            discard(self._stream)


@contextlib.contextmanager
def forgiving_output() -> Iterator[None]:
    """A closed terminal or pipe fails nobody's `print`: not ours, nor an environment's."""
    streams: list[Any] = [stream and _Forgiving(stream) for stream in (sys.stdout, sys.stderr)]
    try:
        with contextlib.redirect_stdout(streams[0]), contextlib.redirect_stderr(streams[1]):
            yield
    finally:
        for stream in filter(None, streams):
            stream.flush()
