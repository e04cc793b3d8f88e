"""Brings a run's learners together: rlplat starts them on one host, and a launcher on several."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch import distributed as dist

from rlplat.errors import RlplatError, RunFailed
from rlplat.runs.follower import follow
from rlplat.system.distributed.peers import Peers
from rlplat.system.distributed.placement import Placement
from rlplat.system.distributed.watch import JOIN_SECONDS
from rlplat.system.interrupts import Interrupted
from rlplat.system.processes.pool import finding_rlplat, how_it_ended

CLOSING_SECONDS = 5.0
"""For the other learners to close their environments."""
FIRST_PORT, PORTS = 15_000, 10_000
INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


@contextlib.contextmanager
def started_here(size: int) -> Iterator[Peers]:
    """They meet through a private file, and talk over the loopback interface alone."""
    with tempfile.TemporaryDirectory(prefix="rlplat-") as folder, _loopback_only():
        store = str(Path(folder, "store"))
        peers = Peers(dist.FileStore(store), 0, size, 0)
        others = {rank: _start(store, rank, size) for rank in range(1, size)}
        peers.watch.deaths = lambda: _first_death(peers, others)
        try:
            yield peers
        finally:
            _dismiss(peers, None)
            _end(
                list(others.values()),
                CLOSING_SECONDS * (peers.connected and not peers.watch.silent),
            )
            peers.close()


@contextlib.contextmanager
def _loopback_only() -> Iterator[None]:
    before = {name: os.environ.pop(name) for name in INTERFACES if name in os.environ}
    os.environ.update(dict.fromkeys(INTERFACES, socket.if_indextoname(1)))
    try:
        yield
    finally:
        for name in INTERFACES:
            del os.environ[name]
        os.environ.update(before)


def _start(store: str, rank: int, size: int) -> subprocess.Popen[bytes]:
    arguments = map(str, (store, rank, size, os.getpid()))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "rlplat.runs.follower", *arguments],
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the leader, which passes it on.
        env=finding_rlplat(),
    )


def _first_death(peers: Peers, others: dict[int, subprocess.Popen[bytes]]) -> str | None:
    ended = ((rank, process.returncode) for rank, process in others.items() if process.poll())
    return next((f"{peers.watch.name_of(rank)} {how_it_ended(x)}." for rank, x in ended), None)


def _end(processes: list[subprocess.Popen[bytes]], grace: float) -> None:
    deadline = time.monotonic() + grace
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0.0, deadline - time.monotonic()))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # with whatever its simulator started
        process.wait()


def _dismiss(peers: Peers, outcome: object) -> None:
    """The run is over, so a learner that is lost now takes nothing with it."""
    with contextlib.suppress(RuntimeError, RunFailed):
        if peers.connected:
            peers.from_leader(outcome)


def under_launcher(place: Placement, lead: Callable[[Peers], dict[str, Any]]) -> dict[str, Any]:
    """The first process calls `lead`. In every one, this returns or raises what that does."""
    peers = Peers(_meeting_place(place), place.rank, place.size, place.local_rank)
    with contextlib.closing(peers):
        if not peers.leads:
            return follow(peers)
        peers.connect()
        try:
            summary = lead(peers)
        except RlplatError as error:
            _dismiss(peers, error)
            raise
        except Interrupted as interrupt:
            _dismiss(peers, interrupt.number)
            raise
        _dismiss(peers, summary)
        return summary


def _meeting_place(place: Placement) -> dist.Store:
    env = os.environ
    if place.launcher == "srun":
        first = SLURMEnvironment.resolve_root_node_address(env["SLURM_STEP_NODELIST"])
        step = int(env["SLURM_JOB_ID"]) * 100 + int(env["SLURM_STEP_ID"])
        env.setdefault("MASTER_ADDR", first)
        env.setdefault("MASTER_PORT", str(FIRST_PORT + step % PORTS))
    try:
        timeout = timedelta(seconds=JOIN_SECONDS)
        store, _, _ = next(dist.rendezvous("env://", place.rank, place.size, timeout=timeout))
    except dist.DistError as error:
        raise RunFailed(
            f"The learners could not meet at {env['MASTER_ADDR']}:{env['MASTER_PORT']}: {error}\n"
            "See that every host can reach that port, or set MASTER_ADDR and MASTER_PORT."
        ) from None
    # The store of torchrun outlives a run: a script may make several, and may be restarted.
    runs = dist.PrefixStore(f"rlplat/{env.get('TORCHELASTIC_RESTART_COUNT')}", store)
    return dist.PrefixStore(str(runs.add(f"runs/{place.rank}", 1)), runs)
