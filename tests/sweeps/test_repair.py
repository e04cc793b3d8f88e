"""Sweeps whose files are damaged, and whose terminal closes."""

import os
import shutil
import signal
from pathlib import Path

import optuna
import pytest
import yaml
from support.commands import saved, short_run, summary
from support.held_sweeps import held_sweep

from rlplat.cli.main import main
from rlplat.runs.compose import App
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.grid import master_of, plan_grid
from rlplat.sweeps.repair import open_sweep, revive_jobs
from rlplat.sweeps.sweep import Sweep


def finish_sweep(*overrides):
    settings = short_run("ppo", "cartpole", "total_steps=40", *overrides)
    assert main(["train", "-m", *settings, "hydra.sweep.dir=sweep"]) == 0


def cut_short(*names):
    for name in names:
        os.truncate(Path("sweep", name), 20)


def config(job):
    return yaml.safe_load(Path(f"sweep/{job}/config.yaml").read_text())


@pytest.mark.slow
def test_what_is_lost_is_rebuilt_and_a_job_beyond_repair_blocks_no_other(mlflow, messages):
    finish_sweep("seed=range(4)", "eval.episodes=0", "checkpoint.every=${total_steps}")
    before = [config(job) for job in range(4)]
    first = summary("sweep/0")

    cut_short("sweep.json", "0/summary.json", "0/origin.json", "0/tracking.json")
    Path("sweep/1/config.yaml").unlink()
    shutil.rmtree("sweep/2")
    Path("sweep/3/config.yaml").write_text(yaml.safe_dump(before[3] | {"max_time": "soon"}))
    assert main(["resume", "sweep", "total_steps=80"]) == 1

    for notice in ("spare copy", "seed=2 has lost its settings", "seed=3 is skipped"):
        assert notice in messages.text
    assert "seed=1 has lost" not in messages.text
    assert "1 of 4 jobs did not finish" in messages.text
    for job in range(3):
        assert config(job) == before[job] | {"total_steps": 80}
        assert summary(f"sweep/{job}")["steps"] >= 80
    assert [summary(f"sweep/{job}")["resumed_from_step"] > 0 for job in range(3)] == [1, 1, 0]
    assert summary("sweep/0")["mlflow_run_id"] == first["mlflow_run_id"]
    assert config(3)["max_time"] == "soon"

    cut_short("sweep.json", "sweep.spare.json")
    assert [job.name for job in open_sweep(RunFolder("sweep")).jobs] == [
        f"seed={seed}" for seed in range(4)
    ]


@pytest.mark.slow
def test_a_search_goes_on_without_its_database_and_a_trials_folder(mlflow, messages):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "agent.lr=interval(1e-4,1e-2)"]
    finish_sweep(*search)
    rates = [config(job)["agent"]["lr"] for job in range(2)]
    scores = [summary(f"sweep/{job}")["eval"]["selection"]["return_mean"] for job in range(2)]
    cut_short("study.db")
    shutil.rmtree("sweep/1")
    assert main(["resume", "sweep"]) == 0
    assert "1 of 2 jobs to run" in messages.text
    study = optuna.load_study(study_name="search", storage="sqlite:///sweep/study.db")
    assert [trial.params["agent.lr"] for trial in study.trials] == rates
    assert [trial.value for trial in study.trials] == scores


@pytest.mark.slow
def test_a_closed_terminal_interrupts_a_sweep_with_a_checkpoint(mlflow):
    running = held_sweep(1)
    os.killpg(running.process.pid, signal.SIGHUP)
    running.wait(128 + signal.SIGHUP)
    assert summary("sweep/0")["status"] == "interrupted"
    assert saved("sweep/0")["counts"]["steps"] == summary("sweep/0")["steps"] > 0


def test_a_job_that_never_started_gets_back_a_config_that_was_cut_short():
    app = App(["-m", "agent=ppo", "env=cartpole", "agent.lr=0.125", "hydra.sweep.dir=sweep"])
    (planned,) = plan_grid(app, master_of(app))
    manifest = {"arguments": [], "working_folder": ".", "tracking": vars(planned.cfg.tracking)}
    sweep = Sweep(RunFolder("sweep"), manifest | {"jobs": []})
    job, before = sweep.add(*planned), config(0)
    os.truncate(job.folder.config, job.folder.config.stat().st_size // 2)
    assert revive_jobs(sweep, []) == [job]
    assert config(0) == before
