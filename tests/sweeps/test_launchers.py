"""A real local Ray and submitit, with agents that start workers, logging to a real server."""

import shutil
import signal
from pathlib import Path

import pytest
from support.commands import gone, has_checkpoint, summary, sweep
from support.server import mlflow_server

from rlplat.cli.main import main
from rlplat.tracking import store


@pytest.fixture(scope="module")
def server(empty_store, tmp_path_factory):
    with mlflow_server(shutil.copy(empty_store, tmp_path_factory.mktemp("server"))) as uri:
        yield uri


def test_jobs_run_on_ray(server):
    settings = ["seed=0,1", "hardware.num_workers=1", f"tracking.uri={server}"]
    running = sweep("impala", "cartpole", "hydra/launcher=ray", *settings)
    running.until(Path("sweep/0/train.log").exists)
    sockets = [s for p in running.children() if not gone(p) for s in p.net_connections("tcp")]
    running.wait()
    listening = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    for job in ("sweep/0", "sweep/1"):
        run = store.connect(server).get_run(summary(job)["mlflow_run_id"])
        assert run.info.status == "FINISHED"
        assert {"mlflow.parentRunId"} <= run.data.tags.keys()
        assert run.data.metrics["train/updates"] > 0


def test_a_submitit_job_that_is_preempted_goes_on_from_its_checkpoint(server):
    settings = ["hardware.num_workers=1", f"tracking.uri={server}", "checkpoint.every=200"]
    running = sweep(
        "dqn", "cartpole", "hydra/launcher=submitit_local", *settings, "total_steps=6000"
    )
    running.until(has_checkpoint("sweep/0"))
    (worker,) = [p for p in running.children() if "rlplat.workers.worker" in p.cmdline()]
    worker.parent().send_signal(signal.SIGUSR2)
    running.wait()
    result = summary("sweep/0")
    assert 0 < result["resumed_from_step"] < 6000
    assert store.connect(server).get_run(result["mlflow_run_id"]).info.status == "FINISHED"


def test_the_slurm_config_asks_for_requeues(capsys):
    assert main(["train", "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher"]) == 0
    assert {"max_num_timeout: 20", "signal_delay_s: 180"} <= set(
        capsys.readouterr().out.splitlines()
    )
