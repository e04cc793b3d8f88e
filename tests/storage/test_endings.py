"""Whatever ends a run, what it has learnt is saved first."""

import signal
import time
from pathlib import Path

import pytest
from support.cases import slow
from support.commands import (
    Command,
    has_checkpoint,
    into_a_closed_pipe,
    same_weights,
    saved,
    short_run,
    summary,
)

import rlplat
from rlplat.errors import RunFailed
from rlplat.sweeps.launchers import forks

pytestmark = pytest.mark.usefixtures("mlflow")

NO_SCHEDULE = ["checkpoint.every=0", "eval.episodes=0"]
# A buffer that wraps many times between saves, so that a snapshot's rows get overwritten.
DQN = ["agent.buffer_size=60", "agent.prioritised=true", "agent.epsilon_steps=300"]
SETTINGS = {"dqn": DQN, "ppo": [], "a3c": ["eval.every=50"]}


def faulty(agent, *overrides, folder="run", fault="raise", after=75):
    overrides = (*SETTINGS[agent], *NO_SCHEDULE, "total_steps=4000", *overrides)
    return short_run(
        agent, "Faulty", *overrides, folder=folder, fault=fault, after=after, once="once"
    )


def ends_as_if_left_alone(settings):
    rlplat.resume("run", ["total_steps=300"])
    rlplat.train([*settings, "total_steps=300", "hydra.run.dir=whole"])
    return same_weights("run", "whole") and summary()["updates"] == summary("whole")["updates"]


@pytest.mark.parametrize("agent", ["dqn", slow("ppo"), "a3c"])
def test_an_exception_in_the_environment_saves_the_last_consistent_state(agent):
    Path("once").touch()
    with pytest.raises(RunFailed, match="the simulator broke"):
        rlplat.train(faulty(agent))
    assert 100 <= saved()["counts"]["steps"] == summary()["steps"] <= 150
    assert agent == "a3c" or ends_as_if_left_alone(faulty(agent))


@pytest.mark.parametrize(
    ("hook", "least"),
    [("on_train_batch_end", 150), slow("on_validation_start", 150), ("on_after_backward", 120)],
)
def test_so_does_one_in_a_callback_in_any_phase(hook, least):
    Path("once").touch()
    raising = f"callbacks.x={{_target_:support.callbacks.Raising,hook:{hook},after:150}}"
    settings = short_run("ppo", "cartpole", "total_steps=300", "eval.every=60", raising)
    with pytest.raises(RunFailed, match="the callback broke"):
        rlplat.train(settings)
    assert saved()["counts"]["steps"] >= least
    assert ends_as_if_left_alone(settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "fault", "workers", "number"),
    [
        ("ppo", "hang", 0, signal.SIGHUP),
        ("dqn", "hang", 1, signal.SIGUSR1),
        ("dqn", "deadlock", 0, signal.SIGTERM),
    ],
)
def test_a_signal_saves_within_ten_seconds_from_a_hung_environment(
    agent, fault, workers, number, mlflow
):
    Path("once").touch()
    settings = faulty(agent, f"hardware.num_workers={workers}", fault=fault)
    run = Command("train", *settings)
    run.until(lambda: not Path("once").exists())
    run.signal(number)
    began = time.monotonic()
    run.until(lambda: "stopping, after a checkpoint" in run.output)
    assert time.monotonic() - began < 2
    run.until(has_checkpoint())
    assert time.monotonic() - began < 10
    assert "rlplat resume run" in run.wait(128 + number)
    assert 100 <= saved()["counts"]["steps"] == summary()["steps"]
    assert mlflow.get_run(summary()["mlflow_run_id"]).info.status == "KILLED"
    assert ends_as_if_left_alone(settings)


@pytest.mark.slow
def test_a_slow_run_saves_by_the_clock():
    settings = [*NO_SCHEDULE, "checkpoint.every_seconds=0.3"]
    run = Command("train", *short_run("dqn", "Faulty", *settings, fault="slow", after=0))
    run.until(has_checkpoint())
    run.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    assert 0 < saved()["counts"]["steps"] < 20


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_output_never_fails_a_run(workers):
    settings = short_run("ppo", "Faulty", f"hardware.num_workers={workers}", fault="print", after=0)
    process = forks.start(Path("output.txt").absolute(), into_a_closed_pipe, ["train", *settings])
    process.join(120)
    assert (process.exitcode, summary()["status"]) == (0, "finished")
    assert summary()["worker_restarts"] == 0


def test_an_exhausted_iterator_is_not_taken_for_the_end_of_an_epoch():
    Path("once").touch()
    with pytest.raises(RunFailed, match="has run out"):
        rlplat.train(faulty("ppo", fault="exhausted"))
    assert saved()["counts"]["steps"] >= 100


def test_neither_a_forked_simulator_nor_a_state_that_raises_ends_a_run():
    settings = [
        "env.id=support.faulty:Forking-v0",
        "callbacks.x._target_=support.callbacks.Unsavable",
    ]
    output = Command("train", *short_run("ppo", "Faulty", *settings)).wait()
    assert "Unsavable.state_dict raised ZeroDivisionError" in output
    assert saved()["counts"]["steps"] >= 200


@pytest.mark.slow
def test_a_signal_that_the_environment_reset_is_taken_back():
    Path("once").touch()
    run = Command("train", *faulty("ppo", "total_steps=1e9", fault="handler"))
    run.until(lambda: not Path("once").exists())
    time.sleep(1)
    run.signal(signal.SIGTERM)
    run.wait(143)
    assert saved()["counts"]["steps"] >= 150


def test_a_callback_that_raises_in_the_first_step_of_a_resume_loses_nothing():
    steps = rlplat.train(short_run("ppo", "cartpole", "total_steps=60"))["steps"]
    Path("once").touch()
    raising = "callbacks.x={_target_:support.callbacks.Raising,hook:on_train_batch_end,after:0}"
    with pytest.raises(RunFailed, match="the callback broke"):
        rlplat.resume("run", ["total_steps=9000", raising])
    assert saved()["counts"]["steps"] > steps
