"""Slurm's settings, and a launcher of the user's. Ray, Slurm and submitit run in tests/cluster."""

import importlib
from pathlib import Path

from hydra.core.plugins import Plugins
from support.commands import short_run, summary

from rlplat.cli.main import main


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
