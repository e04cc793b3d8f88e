"""submitit on this machine, and a launcher of the user's. Ray and Slurm are in tests/cluster."""

import importlib
import shutil
import signal
from pathlib import Path

import pytest
from hydra.core.plugins import Plugins
from support.commands import has_checkpoint, short_run, summary, sweep
from support.server import mlflow_server

from rlplat.cli.main import main
from rlplat.tracking import store


@pytest.fixture(scope="module")
def server(empty_store, tmp_path_factory):
    with mlflow_server(shutil.copy(empty_store, tmp_path_factory.mktemp("server"))) as uri:
        yield uri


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


LAUNCHER = """
from hydra._internal.core_plugins.basic_launcher import BasicLauncher

class Hasty(BasicLauncher):
    def launch(self, job_overrides, initial_job_idx):
        super().launch(job_overrides[:1], initial_job_idx)
        raise ConnectionError("the queue went away")
"""


def test_another_launcher_runs_jobs_and_its_error_is_the_cause(mlflow, monkeypatch):
    Path("plugins/hydra_plugins").mkdir(parents=True)
    Path("plugins/hydra_plugins/hasty.py").write_text(LAUNCHER)
    monkeypatch.syspath_prepend(Path("plugins").absolute())
    Plugins.instance().register(importlib.import_module("hydra_plugins.hasty").Hasty)
    settings = ["seed=0,1", "eval.episodes=0", "hydra.launcher._target_=hydra_plugins.hasty.Hasty"]
    settings += ["hydra.sweep.dir=sweep"]
    assert main(["train", "-m", *short_run("ppo", "cartpole", *settings)]) == 1
    assert summary("sweep/0")["status"] == "finished"
    assert "the queue went away" in summary("sweep/1")["error"]
