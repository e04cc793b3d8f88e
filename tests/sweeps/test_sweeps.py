import signal
from pathlib import Path

import pytest
import yaml
from support.commands import (
    Command,
    eventually,
    gone,
    has_checkpoint,
    same_weights,
    short_run,
    summary,
    sweep,
)

import rlplat
from rlplat.cli.main import main
from rlplat.tracking import store


@pytest.mark.slow
def test_sixteen_jobs_at_once_on_a_new_store_lose_nothing_and_match_lone_runs():
    grid = ["agent.lr=1e-3,1e-2", "seed=range(0,8)", "hardware.parallel_jobs=16", "total_steps=60"]
    output = sweep("ppo", "cartpole", *grid).wait()
    assert "Cannot write" not in output
    client = store.connect(f"sqlite:///{Path('mlflow.db').absolute()}")
    (parent,) = client.search_runs(["1"], "tags.sweep = 'true'")
    children = client.search_runs(["1"], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert len(children) == 16
    assert all(
        run.info.status == "FINISHED" and "eval/return" in run.data.metrics for run in children
    )
    assert "lr=0.01 seed=7" in {run.info.run_name for run in children}
    assert len({run.data.tags["group"] for run in children}) == 2
    assert "report/report.html" in [
        f.path for f in client.list_artifacts(parent.info.run_id, "report")
    ]
    rlplat.train(short_run("ppo", "cartpole", "agent.lr=1e-2", "seed=7", "total_steps=60"))
    assert same_weights("run", "sweep/15")


def test_every_config_is_checked_before_the_first_job_starts(capsys):
    assert main(["train", "-m", "agent=ppo", "env=cartpole", "agent.gamma=0.9,9"]) == 2
    assert "In the job agent.gamma=9" in capsys.readouterr().err
    assert "Try agent=ppo" in Command(
        "train", "-m", "agent=ppo,dqn", "env=gym", "env.id=Pendulum-v1"
    ).wait(2)
    assert not Path("multirun").exists()


def test_a_job_that_segfaults_or_raises_does_not_stop_the_rest_and_is_resumed(mlflow):
    for name in ("segfault", "raise"):
        Path(name).touch()
    faults = {"fault": "segfault,raise,hang", "every": 30, "once": "${env.kwargs.fault}"}
    output = sweep("dqn", "Faulty", **faults).wait(1)
    assert "2 of 3 jobs did not finish" in output
    assert "SIGSEGV" in output
    assert "ZeroDivisionError" in output
    assert [summary(f"sweep/{n}")["status"] for n in range(3)] == ["failed", "failed", "finished"]
    assert len(mlflow.search_runs(["1"], "attributes.status = 'FAILED'")) == 3  # with the parent
    untouched = summary("sweep/2")
    assert "2 of 3 jobs to run" in Command("resume", "sweep").wait()
    assert summary("sweep/2") == untouched
    assert {run.info.status for run in mlflow.search_runs(["1"])} == {"FINISHED"}


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_sweep_goes_on_after_ctrl_c_or_a_kill(number, status, mlflow):
    settings = ["total_steps=1200", "checkpoint.every=200"]
    grid = ["seed=0,1,2", "hardware.parallel_jobs=1"]
    running = sweep("dqn", "cartpole", *settings, *grid, own_server=number == signal.SIGKILL)
    running.until(has_checkpoint("sweep/1"))
    jobs = running.children()
    running.signal(number)
    running.wait(status)
    eventually(lambda: all(map(gone, jobs)), 10)
    assert "2 of 3 jobs to run" in Command("resume", "sweep").wait()
    assert summary("sweep/1")["resumed_from_step"] > 0
    assert len(mlflow.search_runs(["1"])) == 4
    rlplat.train(short_run("dqn", "cartpole", *settings, "seed=1"))
    assert same_weights("run", "sweep/1")


@pytest.mark.slow
def test_a_search_resumes_and_writes_a_config_that_trains(mlflow):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.startup_trials=2", "hydra.sweeper.n_trials=3"]
    ranges = ["agent.lr=tag(log,interval(1e-3,1e-2))", "agent.epochs=range(1,3)"]
    settings = ["total_steps=400", "eval.every=100", "eval.episodes=10", "hardware.parallel_jobs=2"]
    sweep("ppo", "Cue", *search, *ranges, *settings).wait()
    first = summary("sweep/0")
    assert "Best eval/return" in Command("resume", "sweep", "hydra.sweeper.n_trials=5").wait()
    assert summary("sweep/0") == first
    jobs = [summary(f"sweep/{n}") for n in range(5)]
    best = max(x["eval"]["selection"]["return_mean"] for x in jobs if x["status"] == "finished")
    assert 1e-3 <= yaml.safe_load(Path("sweep/best.yaml").read_text())["agent"]["lr"] <= 1e-2
    again = rlplat.train(["--config-dir=sweep", "--config-name=best", "hardware.threads=1"])
    assert again["eval"]["return_mean"] == best


@pytest.mark.slow
def test_a_trial_that_falls_behind_is_pruned(mlflow):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.startup_trials=1", "hydra.sweeper.n_trials=3"]
    settings = ["total_steps=3000", "eval.every=100", "hardware.parallel_jobs=1", "agent.epochs=1"]
    # The evaluation's return is its length, so the first trial to draw 9 sets the mark.
    sweep("ppo", "Counter", *search, *settings, "eval.max_steps=choice(9,2)", lengths=[20]).wait()
    pruned = [file.parent for file in Path("sweep").glob("*/pruned")]
    assert pruned
    assert all(summary(folder)["steps"] < 3000 for folder in pruned)
