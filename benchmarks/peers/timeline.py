"""What a peer's run is told, and what it reports."""

import json
import sys
import time
from pathlib import Path
from typing import Any


class Timeline:
    """The job has the workload's `settings`, the `options` to try, and the peer's `checkout`."""

    def __init__(self) -> None:
        self._file = Path(sys.argv[1])
        job = json.loads(self._file.read_text())
        self.settings: dict[str, Any] = job["settings"]
        self.options: dict[str, Any] = job["options"]
        self.checkout: str = job["checkout"]
        self._marks: list[tuple[float, int, int]] = []

    def mark(self, steps: int, updates: int) -> None:
        self._marks.append((time.time(), steps, updates))

    def save(self, parameters: int) -> None:
        self._file.write_text(json.dumps({"marks": self._marks, "parameters": parameters}))
