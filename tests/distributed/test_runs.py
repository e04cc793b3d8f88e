"""Whole runs of several learners: how they end, and how they go on."""

import signal
import time
from pathlib import Path

import pytest
from support.agents import configure
from support.commands import Command, eventually, gone, same_weights, saved, short_run, summary
from support.learners import Learners, in_one

from rlplat.errors import Refusal
from rlplat.runs import preflight
from rlplat.storage import checkpoints
from rlplat.system.distributed.placement import Placement, launched
from rlplat.tracking import journal

pytestmark = pytest.mark.usefixtures("mlflow")


def train(agent, *overrides, name="mortals", **options):
    settings = ["hardware.learners=2", "total_steps=240", "checkpoint.every=60", *overrides]
    return ["train", *short_run(agent, name, *settings, **options)]


@pytest.mark.slow
def test_a_signal_to_one_learner_stops_both_and_the_resume_is_exact_in_one_mlflow_run(mlflow):
    settings = ["agent.normalise_obs=true", "eval.every=120", "callbacks=model_checkpoint"]
    Learners(*train("ppo", *settings, "logger=csv", folder="alone")).wait()
    assert len(list(Path("alone/model_checkpoints").rglob("*.ckpt"))) == 2
    assert [x.name for x in Path("alone/csv").iterdir()] == ["version_0"]

    signalled = in_one(1, 60, int(signal.SIGTERM))
    Learners(*train("ppo", *settings, signalled)).wait(128 + signal.SIGTERM)
    assert 60 <= summary()["steps"] == saved()["counts"]["steps"] < 240
    Learners("resume", "run").wait()
    assert same_weights("run", "alone") and summary()["eval"] == summary("alone")["eval"]

    runs = mlflow.search_runs([mlflow.get_run(summary()["mlflow_run_id"]).info.experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED", "FINISHED"]
    assert {run.data.params["agent.num_envs"] for run in runs} == {"2"}
    logged = mlflow.get_metric_history(summary()["mlflow_run_id"], "train/updates")
    assert len({x.step for x in logged}) == len(logged) > 3


@pytest.mark.slow
def test_a_run_outlives_each_learners_death_and_goes_on_with_any_number_of_them():
    settings = ["agent.num_envs=4", "agent.prioritised=true"]
    Learners(*train("dqn", *settings, folder="alone")).wait()

    leader, follower = Learners(*train("dqn", *settings, in_one(1, 70, int(signal.SIGKILL))))
    follower.wait(-signal.SIGKILL)
    assert "Learner 1 (process" in leader.wait(1) and summary()["status"] == "failed"
    assert saved()["counts"]["steps"] >= 60
    leader, follower = Learners("resume", "run", in_one(0, 130, int(signal.SIGKILL)))
    leader.wait(-signal.SIGKILL)
    assert "Learner 0 (process" in follower.wait(1)
    output = Learners("resume", "run", in_one(1, 190, "raise")).wait(1)
    assert "Learner 1" in output and "the callback broke" in output
    Learners("resume", "run").wait()
    assert same_weights("run", "alone")

    def rows_held():
        return [x["progress"]["replay"]["count"] for x in (saved(), *saved().get("ranks", ()))]

    (held, _), updates = rows_held(), summary()["updates"]
    Command("resume", "run", "hardware.learners=1", "total_steps=280").wait()
    assert rows_held()[0] > held and summary()["updates"] >= updates + 2  # It did not start empty.
    Learners("resume", "run", "hardware.learners=4", "total_steps=320", count=4).wait()
    assert len(rows_held()) == 4 and min(rows_held()) > held and summary()["steps"] >= 320


@pytest.mark.slow
def test_rlplat_starts_the_learners_itself_and_names_one_that_is_killed():
    running = Command(*train("impala", "total_steps=1e6", in_one(1, 100, int(signal.SIGSTOP))))
    running.until(lambda: not Path("once").exists())
    (follower,), killed = running.children(), time.monotonic()
    follower.kill()
    output = " ".join(running.wait(1).split())
    assert f"Learner 1 (process {follower.pid} " in output and "SIGKILL" in output
    assert time.monotonic() - killed < 60 and saved()["counts"]["updates"] > 0
    eventually(lambda: gone(follower), 10)


@pytest.mark.slow
def test_a_callback_that_stops_one_learner_stops_the_run():
    Learners(*train("vdn", in_one(1, 100, "stop"))).wait()
    assert 100 <= summary()["steps"] < 120 and summary()["stopped_short_of"] == 240
    steps = [entry["step"] for entry in journal.read(Path("run/metrics.jsonl"))[0]]
    assert max(steps) == summary()["steps"]


@pytest.mark.slow
def test_the_first_learner_alone_may_save():
    Learners(*train("ppo", "total_steps=60", in_one(0, 30, "save"))).wait()
    assert checkpoints.read(Path("mine.ckpt"))["counts"]["steps"] >= 30


@pytest.mark.slow
def test_each_learner_trains_with_the_threads_that_it_is_given(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    callback = "callbacks.threads={_target_:support.learners.WritesThreads}"
    Learners(*train("ppo", "total_steps=60", "hardware.threads=1", callback)).wait()
    assert [Path(f"threads{rank}").read_text() for rank in (0, 1)] == ["1", "1"]


@pytest.mark.slow
def test_weights_that_come_apart_end_the_run():
    assert "have come apart" in Learners(*train("ppo", in_one(1, 30, "nudge"))).wait(1)


def test_a_refusal_reaches_every_learner():
    for learner in Learners(*train("ppo", "agent.num_envs=3")):
        assert "Try agent.num_envs=4, or hardware.learners=1" in " ".join(learner.wait(2).split())
    assert not Path("run").exists()
    assert "Set hardware.learners=3" in Learners(*train("ppo"), count=3).wait(2)


@pytest.mark.parametrize(
    "agent, setting, message",
    [
        ("a3c", "seed=1", "try agent=impala"),
        ("dqn", "agent.batch_size=33", "agent.batch_size=34"),
        ("ppo", "agent.module=support.learners.OwnCycle", "keeps_in_step"),
    ],
)
def test_what_learners_cannot_share_is_refused(agent, setting, message):
    with pytest.raises(Refusal, match=message):
        cfg = configure(agent, "cartpole", "hardware.learners=2", "agent.num_envs=2", setting)
        preflight.check(cfg, Path.cwd())


def test_a_task_of_srun_knows_how_many_share_its_node(monkeypatch):
    told = {"PROCID": 7, "STEP_NUM_TASKS": 9, "LOCALID": 1, "NODEID": 3}
    for name, value in (told | {"STEP_TASKS_PER_NODE": "2(x3),3"}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert launched() == Placement("srun", 7, 9, 1, 3)
