"""The servers of a cluster, each in the foreground on a test host, with files of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from rlplat.storage.atomic import read_json
from rlplat.tracking import curves, store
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
UNDER_SRUN = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_TASKS_PER_NODE": "1(x3)"}
UNDER_SRUN |= {"SLURM_PROCID": "1", "SLURM_NODEID": "1", "SLURM_LOCALID": "0"}
"""What a Ray's jobs inherit if srun has started it. They are none of srun's tasks."""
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
def ray_cluster(head, others, folder):
    """The head runs no jobs. No host has the sweep's working folder, or its variables."""
    # A lost host is noticed after 15 s, in place of a minute.
    checks = {"period_ms": 1000, "timeout_ms": 4000, "failure_threshold": 3}
    config = {f"health_check_{name}": x for name, x in checks.items()}
    config |= {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
    config |= {"enable_metrics_collection": False}
    as_head = ["--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0"]
    as_head += ["--no-monitor", f"--system-config={json.dumps(config)}"]
    joining = [
        f"--address={head.address}:6379",
        "--num-cpus=4",
        "--num-gpus=3",
        f"--memory={2**36}",
    ]
    start = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
    start += ["--object-store-memory=80000000", "--include-log-monitor=false"]
    environment = os.environ | UNDER_SRUN | {"PYTHONUNBUFFERED": "1"}
    started = {"cwd": folder, "env": environment, "end": signal.SIGKILL}
    with contextlib.ExitStack() as running:
        for hosts, options in (([head], as_head), (others, joining)):
            outputs = {}
            for host in hosts:
                own = folder / host.address  # Or two hosts may pick one name for their sockets.
                command = [*start, f"--node-ip-address={host.address}", f"--temp-dir={own}"]
                file = running.enter_context((folder / f"{host.address}.txt").open("w"))
                logged = {"stdout": file, "stderr": file}
                process = running.enter_context(
                    daemon(host, *command, *options, **logged, **started)
                )
                outputs[process] = Path(file.name)
            for process, output in outputs.items():
                _wait_for("Ray runtime started", process, output)
        yield


def _wait_for(text, process, output):
    eventually(lambda: text in output.read_text() or process.poll() is not None, 180)
    assert process.poll() is None, output.read_text()


class TrackingServer:
    """`mlflow server` on PostgreSQL. Its clients reach the artifacts only through it."""

    def __init__(self, host):
        self._host, self.uri = host, f"http://{host.address}:5000"
        self._server, self._database = contextlib.ExitStack(), contextlib.ExitStack()
        (*_, self._bin) = sorted(Path("/usr/lib/postgresql").glob("*/bin"))

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp())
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
        command += ["--artifacts-destination", "artifacts", "--workers", "1"]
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

    def outage(self, folders):
        """Stops the database and then the server, each while these runs log."""
        for stop in (self.stop_database, self.stop):
            stop()
            for file in [Path(folder, "metrics.jsonl") for folder in folders]:
                size = file.stat().st_size
                eventually(lambda file=file, size=size: file.stat().st_size > size, 120)

    def has_metrics_of(self, *folders):
        return lambda: all(read_json(Path(x, "tracking.json")).get("delivered") for x in folders)

    def check_whole(self, *folders):
        """Each run is there once, with every point once, and its checkpoint. Gives the statuses."""
        client = store.connect(self.uri)
        runs = {run.data.tags["folder"]: run for run in client.search_runs(["1"])}
        assert len(runs) == len(client.search_runs(["1"])) == len(folders) + 1
        parent, statuses = runs[str(Path(folders[0]).parent.absolute())].info.run_id, []
        for folder in map(Path, folders):
            run = runs[str(folder.absolute())]
            assert run.data.tags["mlflow.parentRunId"] == parent
            points, _ = curves.read(folder / "metrics.jsonl")
            held = [
                x
                for key in run.data.metrics
                for x in client.get_metric_history(run.info.run_id, key)
            ]
            logged = sorted((point.name, point.step, point.value) for point in points)
            assert sorted((x.key, x.step, x.value) for x in held) == logged
            assert len({point[:2] for point in logged}) == len(logged) > 0
            assert run.info.artifact_uri.startswith("mlflow-artifacts:")
            if run.info.status == "FINISHED":
                copy = store.download_run(
                    self.uri, run.info.run_id, Path(tempfile.mkdtemp(dir="."))
                )
                last = "checkpoints/last.ckpt"
                assert (copy / last).read_bytes() == (folder / last).read_bytes()
            statuses.append(run.info.status)
        return statuses

    def stop_database(self):
        """The server still takes requests, and keeps them waiting."""
        self._database.close()

    def stop(self):
        self._server.close()
        self.stop_database()
