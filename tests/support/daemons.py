"""The servers of a cluster, each in the foreground on a test host, with files of its own."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from support.commands import eventually

SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost({controller})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=60
KillWait=60
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=4000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={nodes} CPUs=16 RealMemory=64000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""
GRES_CONF = "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n"
"""Slurm hands out any device as a GPU."""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def daemon(host, *command, end=signal.SIGTERM, **options):
    with host.start(*command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, end)


def says(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def slurm_cluster(controller, nodes, folder):
    """With no accounting. A node's name is its address. It sets `SLURM_CONF`."""
    names = ",".join(node.address for node in nodes)
    conf = SLURM_CONF.format(controller=controller.address, nodes=names, folder=folder)
    (folder / "slurm.conf").write_text(conf)
    (folder / "gres.conf").write_text(GRES_CONF)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(128))
    munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
    munged += [f"--{name}-file={folder / name}" for name in ("key", "pid", "seed")]
    with contextlib.ExitStack() as running:
        running.enter_context(daemon(controller, *munged, end=signal.SIGKILL))
        eventually((folder / "munge.socket").exists, 60)
        running.enter_context(daemon(controller, "slurmctld", "-D", end=signal.SIGKILL))
        eventually(lambda: says("sinfo", "--noheader"), 60)
        for node in nodes:
            slurmd = ["slurmd", "-D", "-N", node.address]
            running.enter_context(daemon(node, *slurmd, end=signal.SIGKILL))
        eventually(lambda: says("sinfo", "--noheader", "-o", "%T") == "idle", 60)
        yield


@contextlib.contextmanager
def ray_node(host, head, folder, *options):
    """It is started in another folder than the sweep, and gets none of the sweep's variables."""
    command = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
    command += [f"--node-ip-address={host.address}", "--object-store-memory=80000000", *options]
    if host is head:
        command += ["--head", "--port=6379", "--include-dashboard=false"]
    else:
        command += [f"--address={head.address}:6379"]
    own = folder / host.address
    own.mkdir()
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (own / "output").open("w") as output:
        started = {"cwd": own, "env": environment, "stdout": output, "stderr": output}
        with daemon(host, *command, end=signal.SIGKILL, **started):
            eventually(lambda: "Ray runtime started" in (own / "output").read_text(), 120)
            yield


class TrackingServer:
    """`mlflow server` on PostgreSQL. Its clients reach the artifacts only through it."""

    def __init__(self, host):
        self._host, self.uri = host, f"http://{host.address}:5000"
        self._server, self._database = contextlib.ExitStack(), contextlib.ExitStack()
        (*_, self._bin) = sorted(Path("/usr/lib/postgresql").glob("*/bin"))

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp())
        self.artifacts = self._folder / "artifacts"
        shutil.chown(self._folder, "postgres")
        initdb = [self._bin / "initdb", "--no-sync", "--encoding=UTF8", "--locale=C", "data"]
        subprocess.run(initdb, user="postgres", cwd=self._folder, check=True, capture_output=True)
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        """Returns before the server answers, since that takes a while."""
        postgres = ["setpriv", "--reuid=postgres", self._bin / "postgres", "-D", "data", "-F"]
        postgres += ["-h", "127.0.0.1", "-k", ""]
        self._database.enter_context(
            daemon(self._host, *postgres, end=signal.SIGINT, cwd=self._folder)
        )
        ready = [*self._host.prefix, self._bin / "pg_isready", "-h", "127.0.0.1", "-U", "postgres"]
        eventually(lambda: says(*ready).endswith("accepting connections"), 60)
        command = [sys.executable, "-m", "mlflow", "server", "--host", self._host.address]
        command += ["--backend-store-uri", "postgresql+psycopg2://postgres@127.0.0.1/postgres"]
        command += ["--artifacts-destination", self.artifacts, "--workers", "1"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self._server.enter_context(
            daemon(self._host, *command, end=signal.SIGKILL, env=environment, cwd=self._folder)
        )

    def wait(self):
        eventually(self._answers, 180)

    def _answers(self):
        with contextlib.suppress(OSError), _direct.open(f"{self.uri}/health", timeout=5):
            return True
        return False

    def stop_database(self):
        """The server still takes requests, and keeps them waiting."""
        self._database.close()

    def stop(self):
        self._server.close()
        self.stop_database()
