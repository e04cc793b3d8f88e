"""Tests that need root and a network namespace of their own, which `make test-cluster` gives."""

import multiprocessing
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.daemons import TrackingServer, ray_cluster, slurm_cluster
from support.hosts import network

collect_ignore_glob = [] if "RLPLAT_TEST_CLUSTER" in os.environ else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    """Slurm's daemons listen on every address, so there must be no other."""
    for kind in ("net", "uts"):
        ours, parents = (Path(f"/proc/{pid}/ns/{kind}") for pid in (os.getpid(), os.getppid()))
        assert ours.readlink() != parents.readlink(), "Run these with: make test-cluster"
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # There is no way to one.
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, the C library takes the host to have no IPv4, and resolves no name.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


@pytest.fixture(autouse=True)
def private(monkeypatch):
    """A folder whose path is short enough for sockets. Jobs can import the tests' tasks."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
        monkeypatch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the jobs
        yield Path(folder)
        for command in multiprocessing.active_children():  # which a test that failed has left
            command.kill()


@pytest.fixture
def hosts():
    """Three, of which the test itself is on the first."""
    with network(3, from_here=True) as made:
        yield made


@pytest.fixture
def slurm(hosts, private):
    """The first host controls, and the other two are the nodes, which this gives."""
    with slurm_cluster(hosts[0], hosts[1:], private):
        yield hosts[1:]


@pytest.fixture
def ray(hosts, private):
    """The first host is the head, and runs no jobs. This gives the other two."""
    with ray_cluster(hosts[0], hosts[1:], private):
        yield hosts[1:]


@pytest.fixture
def server(hosts):
    """It is on its way up. Ask for it first, and `wait` for it last."""
    with TrackingServer(hosts[0]) as tracking:
        tracking.start()
        yield tracking
