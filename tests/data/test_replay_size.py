"""Replay takes the memory that the budget can fill."""

import re
from pathlib import Path

import pytest
from support.agents import brief, configure, learn, started
from support.commands import same_weights, short_run

import rlplat
from rlplat.errors import Refusal
from rlplat.runs import preflight
from rlplat.system.units import MIB

HUGE = "agent.buffer_size=1e11"


@pytest.mark.parametrize("agent", ["dqn", "sac"])
def test_a_short_run_needs_no_room_for_a_buffer_that_it_cannot_fill(agent):
    task = "Aim" if agent == "sac" else "atari"
    cfg = configure(agent, task, HUGE, "total_steps=400")
    assert preflight.check(cfg, Path.cwd()).memory < 1000 * MIB


@pytest.mark.parametrize("size", [HUGE, "agent.buffer_size=300"])
def test_a_short_run_that_is_extended_ends_as_a_long_one_does(size, mlflow):
    settings = ["dqn", "cartpole", size, "agent.prioritised=true", "agent.lr_decay_steps=0"]
    rlplat.train(short_run(*settings, "total_steps=500", folder="whole"))
    rlplat.train(short_run(*settings, "total_steps=60"))
    rlplat.resume("run", ["total_steps=500"])
    assert same_weights("run", "whole")


@pytest.mark.parametrize("agent", ["dqn", "vdn"])
def test_replay_grows_to_its_full_size_if_more_steps_come_than_were_planned(agent):
    own = "agent.prioritised=true" if agent == "dqn" else "agent.replay=episodes"
    weights = []
    for budget in (1, 600):
        settings = [*brief(agent), own, "agent.lr_decay_steps=0", f"total_steps={budget}"]
        with started(configure(agent, "Counter", *settings)) as module:
            learn(module, 600)
        assert module.replay.arrays["valid"].size == 400
        weights.append([x.tolist() for x in module.loss.parameters()])
    assert weights[0] == weights[1]


def test_a_resume_whose_replay_would_not_fit_is_told_a_budget_that_would(mlflow):
    rlplat.train(short_run("dqn", "cartpole", HUGE, "total_steps=60"))
    with pytest.raises(Refusal, match="for the replay buffer") as refusal:
        rlplat.resume("run", ["total_steps=1e11"])
    assert re.search(r"Try total_steps=[\d_]{7,} or less", str(refusal.value))
