"""What commit e67c079 wrote, which is never made again.

The tags for host and user, the logs and the numbered checkpoints were taken out. `outputs.json` is
what that release computed from each run's last checkpoint.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.commands import summary
from support.stored import STORAGE, changed_settings, lay_out, outputs_of, printed

import rlplat
from rlplat.cli.main import main

STORED = STORAGE / "format_1"
RUNS = ["ppo_own_encoder", "mappo", "qmix"]
WRITTEN_IN = "/tmp/format_1"
"""The working folder that the sweep's files and its store name."""
GROUPS = {"ppo": "ppo-cartpole-3cbf6e", "dqn": "dqn-cartpole-622431"}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_runs_networks_compute_what_they_did(name):
    shutil.copytree(STORED / name, "run")
    expected = json.loads(Path("run/outputs.json").read_text())
    assert outputs_of("run") == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_plays_with_the_same_score_and_resumes(name, mlflow, capsys):
    shutil.copytree(STORED / name, "run")
    before, outputs = summary(), outputs_of("run")
    assert before["eval"].items() <= printed(capsys, "eval", "run").items()
    after = rlplat.resume("run", ["total_steps=300"])
    assert (after["status"], after["resumed_from_step"]) == ("finished", before["steps"])
    assert after["updates"] > before["updates"]
    assert outputs_of("run") != outputs
    assert not changed_settings(mlflow.get_run(after["mlflow_run_id"]))


@pytest.fixture
def client():
    """Of the stored sweep's store, once both are laid out as if they had been written here.

    Jobs 0 and 1 are ppo and dqn with seed 0, and finished. Of those with seed 1, job 2 was
    interrupted and job 3 never started.
    """
    return lay_out(STORED / "sweep", WRITTEN_IN)


def jobs():
    return [summary(f"sweep/{number}") for number in range(4)]


def tracked_jobs(client, parent):
    """Each job's run, once it is clear that the store holds those and their parent alone."""
    ids = [job["mlflow_run_id"] for job in jobs()]
    everywhere = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = {run.info.run_id: run for run in client.search_runs(everywhere)}
    assert sorted(runs) == sorted([parent, *ids])
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    for run_id in ids:
        assert runs[run_id].data.tags["mlflow.parentRunId"] == parent
        assert not changed_settings(runs[run_id])
    return [runs[run_id] for run_id in ids]


def scores_by_method(capsys, *where):
    groups = printed(capsys, "compare", *where)["groups"]
    assert {group["task"] for group in groups} == {"cartpole"}
    return {group["method"]: (sorted(group["scores"]), group["left_out"]) for group in groups}


def test_a_stored_job_plays_from_its_folder_and_from_the_stores_artifacts(client, capsys):
    for number, job in enumerate(jobs()[:2]):
        for place in (f"sweep/{number}", job["mlflow_run_id"]):
            assert job["eval"].items() <= printed(capsys, "eval", place).items()


@pytest.mark.slow
def test_a_stored_sweep_resumes_and_extends_in_the_runs_that_it_had(client):
    (found,) = client.search_runs(["1"], "tags.sweep = 'true'")
    parent, stored = found.info.run_id, jobs()

    assert main(["resume", "sweep"]) == 0
    resumed, runs = jobs(), tracked_jobs(client, parent)
    assert resumed[:2] == stored[:2]
    assert resumed[2]["resumed_from_step"] == stored[2]["steps"] > 0
    assert resumed[2]["mlflow_run_id"] == stored[2]["mlflow_run_id"]
    assert [run.data.tags["group"] for run in runs] == 2 * list(GROUPS.values())

    assert main(["resume", "sweep", "total_steps=1200"]) == 0
    for before, after in zip(resumed, jobs(), strict=True):
        assert after["resumed_from_step"] == before["steps"] < 1200 <= after["steps"]
        assert after["mlflow_run_id"] == before["mlflow_run_id"]
    # A group is also one budget: these are the tags that 0.1.0 gives to the longer runs.
    groups = [run.data.tags["group"] for run in tracked_jobs(client, parent)]
    assert groups == 2 * ["ppo-cartpole-c6ad11", "dqn-cartpole-cbb50b"]


def test_a_stored_sweep_compares_from_its_folder_and_from_its_store(client, capsys):
    ppo = ([203.5], {"interrupted": 1})
    assert scores_by_method(capsys, "sweep") == {"ppo": ppo, "dqn": ([9], {"unfinished": 1})}
    assert scores_by_method(capsys, "--experiment", "rlplat") == {"ppo": ppo, "dqn": ([9], {})}


@pytest.mark.slow
def test_a_fresh_seed_joins_the_stored_runs_of_its_method(client, capsys):
    arguments = json.loads(Path("sweep/sweep.json").read_text())["arguments"]
    common = [line for line in arguments if not line.startswith(("-m", "seed=", "agent=", "hydra"))]
    expected = {}
    for (agent, group), job in zip(GROUPS.items(), jobs()[:2], strict=True):
        fresh = rlplat.train([f"agent={agent}", *common, "seed=2", f"hydra.run.dir=fresh/{agent}"])
        for run in (job, fresh):
            assert client.get_run(run["mlflow_run_id"]).data.tags["group"] == group
        expected[agent] = sorted(run["eval"]["return_mean"] for run in (job, fresh))
    for where in (["sweep", "fresh"], ["--experiment", "rlplat"]):
        methods = scores_by_method(capsys, *where)
        assert {method: scores for method, (scores, _) in methods.items()} == expected
