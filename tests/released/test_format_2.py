"""A working folder that commit 4e5b06c wrote, which is never made again.

The logs, the figures and most numbered checkpoints were taken out. `outputs.json` is what that
commit computed from each run's last checkpoint.
"""

import json
from pathlib import Path

import pytest
import yaml
from support.commands import Command, saved, summary
from support.stored import STORAGE, changed_settings, lay_out, outputs_of, printed

import rlplat
from rlplat.cli.main import main

ONE_LEARNER = ["ppo", "mappo", "minigrid", "sac", "qmix", "pool"]
RUNS = [*ONE_LEARNER, "two_learners"]


@pytest.fixture(autouse=True)
def client(working_folder):
    return lay_out(STORAGE / "format_2", "/tmp/format_2")


def assert_extended(client, before, after, steps):
    assert (after["status"], after["resumed_from_step"]) == ("finished", before["steps"])
    assert after["steps"] >= steps
    assert after["updates"] > before["updates"]
    assert after["mlflow_run_id"] == before["mlflow_run_id"]
    evaluations = client.get_metric_history(after["mlflow_run_id"], "eval/return")
    assert {before["steps"], after["steps"]} <= {point.step for point in evaluations}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_runs_networks_compute_what_they_did(name):
    expected = json.loads(Path(name, "outputs.json").read_text())
    assert outputs_of(name) == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_has_the_same_score_from_its_folder_and_from_the_store(name, capsys):
    before = summary(name)
    for place in (name, before["mlflow_run_id"]):
        found = printed(capsys, "eval", place)
        for key in ("episodes", "return_mean", "length_mean"):
            assert found[key] == pytest.approx(before["eval"][key], rel=1e-4)


@pytest.mark.parametrize("name", ONE_LEARNER)
def test_a_stored_run_resumes_in_its_mlflow_run(name, client):
    before, outputs = summary(name), outputs_of(name)
    after = rlplat.resume(name, ["total_steps=320"])
    assert_extended(client, before, after, 320)
    assert outputs_of(name) != outputs
    stretched = {"resumed.agent.lr_decay_steps"}
    assert set(changed_settings(client.get_run(after["mlflow_run_id"]))) <= stretched


@pytest.mark.slow
def test_a_stored_run_of_two_learners_resumes_with_both(client):
    before = summary("two_learners")
    Command("resume", "two_learners", "total_steps=320").wait()
    assert_extended(client, before, summary("two_learners"), 320)
    assert saved("two_learners")["config"]["hardware"]["learners"] == 2


def test_a_stored_sweep_compares_from_its_folder_and_from_its_store(capsys):
    for where in (["sweep"], ["--experiment", "sweep"]):
        groups = printed(capsys, "compare", *where)["groups"]
        assert [sorted(group["scores"]) for group in groups] == [[9, 11], [9, 11]]


@pytest.mark.slow
def test_a_stored_sweep_takes_a_seed_that_joins_its_methods(capsys):
    before = [summary(f"sweep/{number}") for number in range(4)]
    Command("resume", "sweep", "seed=0,1,2").wait()
    assert [summary(f"sweep/{number}") for number in range(4)] == before
    groups = printed(capsys, "compare", "sweep")["groups"]
    assert [len(group["scores"]) for group in groups] == [3, 3]


@pytest.mark.slow
def test_a_stored_population_plays_and_takes_another_round(client, capsys):
    members = ["population/0", "population/1"]
    before = list(map(summary, members))
    assert printed(capsys, "eval", members[0])["return_mean"] == 11.5
    Command("resume", "population", "total_steps=300").wait()
    for then, member in zip(before, members, strict=True):
        assert_extended(client, then, summary(member), 300)


def test_a_stored_populations_schedule_trains():
    best = ["--config-dir", "population", "--config-name", "best"]
    assert main(["train", *best, "hydra.run.dir=again"]) == 0
    ours, best = (
        yaml.safe_load(Path(x).read_text()) for x in ("again/config.yaml", "population/best.yaml")
    )
    assert summary("again")["updates"] and ours["agent"]["schedules"] == best["agent"]["schedules"]
