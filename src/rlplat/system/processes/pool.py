"""Supervised workers: one that raises, dies or hangs is named, replaced and counted."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any

import cloudpickle

import rlplat
from rlplat.config import Config
from rlplat.errors import RunFailed
from rlplat.spec import Arrays, Layout, allocate
from rlplat.system.heartbeat import BEATS
from rlplat.system.processes.arena import Arena
from rlplat.system.units import parse_size
from rlplat.tally import Tally

log = logging.getLogger(__name__)

Builder = Callable[[int], Callable[[Arrays], Any]]
"""Given a worker's number, returns the function that builds its service from the shared arrays."""
LOST = object()
"""The answer to the calls that a replaced worker had not finished."""
STARTUP_SECONDS = 180
"""A new worker has to import its libraries, so it has this long at least for its first beat."""
POLL_SECONDS = 0.25


class Pool(ABC):
    """Services that share `arrays`. Calls to one service are answered in order."""

    arrays: Arrays
    size: int

    @abstractmethod
    def start(self, builder: Builder) -> None: ...

    @abstractmethod
    def send(self, worker: int, method: str, *arguments: Any, patience: float = 1) -> None:
        """Start a call, which may be silent for `patience` times `health.worker_timeout`."""

    @abstractmethod
    def receive(self) -> tuple[int, Any]:
        """The next answer and its worker. `LOST` stands for all of that worker's open calls."""

    @abstractmethod
    def close(self) -> None: ...

    def gather(self) -> list[Any]:
        """The answers to one call of each worker, in the workers' order."""
        answers: dict[int, Any] = {}
        while len(answers) < self.size:
            worker, answer = self.receive()
            answers[worker] = answer
        return [answers[worker] for worker in range(self.size)]


def open_pool(cfg: Config, workers: int, layout: Layout, tally: Tally) -> Pool:
    return ProcessPool(cfg, workers, layout, tally) if workers else InlinePool(layout)


class InlinePool(Pool):
    """One service in this process. It runs the same code, and a debugger can follow it."""

    size = 1

    def __init__(self, layout: Layout) -> None:
        self.arrays = allocate(layout)
        self._calls: deque[tuple[str, tuple[Any, ...]]] = deque()
        self._service: Any = None

    def start(self, builder: Builder) -> None:
        self._service = builder(0)(self.arrays)

    def send(self, worker: int, method: str, *arguments: Any, patience: float = 1) -> None:
        self._calls.append((method, arguments))

    def receive(self) -> tuple[int, Any]:
        method, arguments = self._calls.popleft()
        return 0, getattr(self._service, method)(*arguments)

    def close(self) -> None:
        if self._service is not None:
            self._service.close()


def finding_rlplat() -> dict[str, str]:
    """The environment for a new Python that is to import this very rlplat."""
    source = str(Path(rlplat.__file__).parents[1])
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), source]))
    return os.environ | {"PYTHONPATH": path}


def how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = " (by someone, or for lack of memory)" if status == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"


class _Process:
    """Each has a channel of its own, so a killed one holds no lock that another needs."""

    def __init__(
        self, arena: Arena, number: int, build: Callable[[Arrays], Any], timeout: float
    ) -> None:
        self.channel, theirs = Pipe()
        self.crash_log = tempfile.TemporaryFile()  # noqa: SIM115
        passed = (theirs.fileno(), os.getpid(), self.crash_log.fileno())
        single = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rlplat.system.processes.worker", *map(str, passed)],
            pass_fds=(passed[0], passed[2], arena.descriptor),
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the main process, which checkpoints first.
            env=finding_rlplat() | single,
        )
        theirs.close()
        self.ready = False
        self.open_calls: deque[float] = deque([max(STARTUP_SECONDS, timeout)])
        self._beats = arena.arrays[BEATS][number]
        self.note_progress()
        self.write(pickle.dumps((sys.path, arena.layout, arena.descriptor, number)))
        self.write(cloudpickle.dumps(build))

    def write(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # If it has died, `receive` will say so.
            self.channel.send_bytes(message)

    def note_progress(self) -> None:
        self._idle, self._looked, self._heard = 0.0, time.monotonic(), self._beats.item(0)

    def overdue(self) -> bool:
        """A long gap between looks counts for little: every process may have been paused."""
        if self._beats.item(0) != self._heard:
            self.note_progress()
        now, limit = time.monotonic(), self.open_calls[0]
        self._idle, self._looked = self._idle + min(now - self._looked, limit / 4), now
        return self._idle > limit

    def cause_of_death(self) -> str:
        try:
            status = self.process.wait(2)
        except subprocess.TimeoutExpired:
            return "closed its channel"
        return how_it_ended(status) + self._stack() * (status < 0)

    def cause_of_hang(self) -> str:
        self.process.send_signal(signal.SIGUSR1)
        time.sleep(0.2)
        limit = f"{self.open_calls[0]:g} s (health.worker_timeout)"
        return f"hung: it made no progress for {limit}{self._stack()}"

    def _stack(self) -> str:
        self.crash_log.seek(0)
        lines = self.crash_log.read().decode(errors="replace").splitlines()
        frames = [line for line in lines if line.startswith("  File")][:6]
        return "\n".join([", innermost call first:", *frames]) if frames else ""

    def end(self, grace: float = 0.0) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with whatever its simulator started
        self.process.wait()
        self.channel.close()
        self.crash_log.close()


class ProcessPool(Pool):
    def __init__(self, cfg: Config, workers: int, layout: Layout, tally: Tally) -> None:
        room = cfg.hardware.dev_shm_size
        beats: Layout = {BEATS: ((workers, 8), "int64")}  # a cache line each
        self._arena = Arena.create(layout | beats, None if room == "auto" else parse_size(room))
        self.arrays, self.size = {name: self._arena.arrays[name] for name in layout}, workers
        self._health, self._tally = cfg.health, tally
        self._restarts = 0
        self._workers: list[_Process] = []
        self._readable: list[Any] = []

    def start(self, builder: Builder) -> None:
        self._builder = builder
        for worker in range(self.size):
            self._workers.append(self._spawn(worker))
        while not all(process.ready for process in self._workers):
            self._next_message()

    def _spawn(self, worker: int) -> _Process:
        return _Process(self._arena, worker, self._builder(worker), self._health.worker_timeout)

    def send(self, worker: int, method: str, *arguments: Any, patience: float = 1) -> None:
        process = self._workers[worker]
        if not process.open_calls:
            process.note_progress()
        process.open_calls.append(patience * self._health.worker_timeout)
        process.write(pickle.dumps((method, arguments)))

    def receive(self) -> tuple[int, Any]:
        while (message := self._next_message()) is None:
            pass
        return message

    def _next_message(self) -> tuple[int, Any] | None:
        """Waits a moment for one. An idle worker is left alone until it is called again."""
        busy: dict[Any, int] = {
            process.channel: worker
            for worker, process in enumerate(self._workers)
            if process.open_calls
        }
        if not self._readable:
            self._readable = wait(list(busy), POLL_SECONDS)
            for channel, worker in busy.items():
                process = self._workers[worker]
                if channel in self._readable or channel.poll():
                    continue
                if process.process.poll() is not None:
                    return self._replace(worker, process.cause_of_death())
                if process.overdue():
                    return self._replace(worker, process.cause_of_hang())
        return self._read(busy[self._readable.pop()]) if self._readable else None

    def _read(self, worker: int) -> tuple[int, Any] | None:
        process = self._workers[worker]
        try:
            succeeded, answer = pickle.loads(process.channel.recv_bytes())
        except (EOFError, OSError):
            return self._replace(worker, process.cause_of_death())
        if isinstance(answer, RunFailed):  # A fault that another worker would meet as well.
            raise answer
        if not succeeded:
            return self._replace(worker, f"raised an exception:\n{answer.rstrip()}")
        process.open_calls.popleft()
        process.note_progress()
        if not process.ready:
            process.ready = True
            return None
        return worker, answer

    def _replace(self, worker: int, cause: str) -> tuple[int, Any]:
        process = self._workers[worker]
        process.end()
        what = f"Worker {worker} (pid {process.process.pid}) {cause}"
        if self._restarts >= self._health.max_restarts:
            raise RunFailed(
                f"{what}\nWorkers have already been restarted {self._restarts} times, which is "
                "health.max_restarts. Mend the cause, or raise that limit."
            )
        self._restarts += 1
        self._tally.worker_restarts += 1
        log.warning(
            "%s\nIts unfinished data is dropped, and it is replaced (restart %d of %d).",
            *(what, self._restarts, self._health.max_restarts),
        )
        self._workers[worker] = self._spawn(worker)
        return worker, LOST

    def close(self) -> None:
        running = [process for process in self._workers if not process.channel.closed]
        for process in running:
            process.write(pickle.dumps(None))
        for process in running:
            process.end(grace=0.0 if process.open_calls else 2.0)
        self._arena.close()


def shares(num_envs: int, workers: int) -> list[slice]:
    """Which environments each worker has."""
    return [slice(num_envs * w // workers, num_envs * (w + 1) // workers) for w in range(workers)]
