"""Tests that need root and a network namespace of their own, which `make test-cluster` gives."""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.commands import eventually

collect_ignore_glob = [] if "RLPLAT_TEST_CLUSTER" in os.environ else ["test_*.py"]

SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000
PartitionName=all Nodes=localhost Default=YES State=UP
"""


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    """Slurm's daemons listen on every address, so there must be no other."""
    for kind in ("net", "uts"):
        ours, parents = (Path(f"/proc/{pid}/ns/{kind}") for pid in (os.getpid(), os.getppid()))
        assert ours.readlink() != parents.readlink(), "Run these with: make test-cluster"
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
        monkeypatch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the jobs
        yield Path(folder)
        for command in multiprocessing.active_children():  # which a test that failed has left
            command.kill()


@contextlib.contextmanager
def daemon(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield
        finally:
            process.terminate()


def says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def slurm(private, monkeypatch):
    """One node, with no accounting."""
    (private / "slurm.conf").write_text(SLURM_CONF.format(folder=private))
    monkeypatch.setenv("SLURM_CONF", str(private / "slurm.conf"))
    (private / "key").touch(0o600)
    (private / "key").write_bytes(os.urandom(128))
    files = [f"--{name}-file={private / name}" for name in ("key", "pid", "seed")]
    with daemon("munged", "--foreground", "--force", f"--socket={private}/munge.socket", *files):
        eventually((private / "munge.socket").exists, 20)
        with daemon("slurmctld", "-D"), daemon("slurmd", "-D"):
            eventually(lambda: says("sinfo", "--noheader", "-o", "%T") == "idle", 40)
            yield
            says("scancel", "--partition=all")
            eventually(lambda: not says("squeue", "--noheader"), 60)


@pytest.fixture
def ray_address(private, monkeypatch):
    """A Ray that was started in another folder, with none of the sweep's variables."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    start = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--port=6379"]
    start += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
    with daemon(*start, "--num-cpus=2", "--object-store-memory=80000000", cwd=private):
        eventually((private / "ray" / "ray_current_cluster").exists, 60)
        yield "127.0.0.1:6379"
