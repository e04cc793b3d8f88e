"""How many jobs a sweep may have, and what composing them costs."""

import itertools
import time
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from rlplat.cli.main import main
from rlplat.runs.compose import App, checked
from rlplat.sweeps import steps
from rlplat.sweeps.composer import Composer
from rlplat.sweeps.grid import master_of, plan_grid
from rlplat.sweeps.search.study import Ranges

SEARCH = "hydra/sweeper=optuna"


@pytest.mark.parametrize(
    ("command", "arguments", "words"),
    [
        ("train", ["seed=range(0,1000000)"], "1,000,000 jobs"),
        ("doctor", [f"seed=shuffle(range(0,{10**30}))"], "10,000 jobs at most"),
        ("train", ["seed=range(200)", "agent.lr=range(0.1,1,0.01)"], "200 of seed × 90 of agent"),
        ("train", ["seed=range(0,5,0)"], "never ends"),
        ("doctor", [SEARCH, "seed=1,2", "hydra.sweeper.n_trials=1000000000"], "n_trials=10000 or"),
        ("train", [SEARCH, "agent.lr=range(0.1,1,1e-9)"], "interval(LOW,HIGH)"),
    ],
)
def test_too_many_jobs_are_refused_without_being_listed(command, arguments, words, messages):
    began = time.process_time()
    assert main([command, "-m", "agent=ppo", "env=cartpole", *arguments]) == 2
    assert time.process_time() - began < 5
    assert words in messages.text
    assert not Path("multirun").exists()


def ranges_of(*arguments):
    app = App(["-m", SEARCH, "agent=ppo", "env=cartpole", *arguments])
    return Ranges(app, master_of(app))


def test_a_search_may_draw_from_a_huge_range_of_integers():
    (space,) = ranges_of(f"seed=range({10**12},0,-3)").space.values()
    assert (space.low, space.high, space.step) == (1, 10**12, 3)


def test_a_trial_trains_as_drawn_and_its_name_gives_it_again():
    drawn = {"agent.gamma": 0.99996, "agent.lr": 1.2345678912345e-05}
    ranges = ranges_of("agent.gamma=interval(0.9,0.99999)", "agent.lr=interval(1e-6,1e-3)")
    job = ranges.plan(drawn, 0)
    assert (job.cfg.agent.gamma, job.cfg.agent.lr) == tuple(drawn.values())
    app = App(["agent=ppo", "env=cartpole", *job.name.split()])
    assert checked(app.compose(app.overrides)).agent == job.cfg.agent
    assert ranges.trial_of(job).params == drawn


def test_many_jobs_show_progress_and_few_are_composed_from_files(messages, monkeypatch):
    monkeypatch.setattr(steps, "FIRST_SECONDS", 0.05)
    app = App(["-m", "agent=ppo", "env=cartpole", "agent.lr=0.1,0.2,0.3", "seed=range(4)"])
    master, composed, compose = master_of(app), [], app.compose
    monkeypatch.setattr(app, "compose", lambda lines: composed.append(lines) or compose(lines))
    jobs = plan_grid(app, master)
    grid = list(itertools.product((0.1, 0.2, 0.3), range(4)))
    assert [(job.cfg.agent.lr, job.cfg.seed) for job in jobs] == grid
    assert len(composed) == 3
    assert messages.messages[0] == "Composing 12 jobs."
    assert any(line.endswith(" of 12") for line in messages.messages)


@pytest.mark.parametrize("later", [[], ["++env.kwargs={x:1}"]], ids=["alone", "overridden"])
def test_a_job_made_from_another_is_what_hydra_composes(later):
    app = App([])
    composer = Composer(app)
    for number in (1, 2, 3):
        lines = ["agent=ppo", "env=cartpole", "tuned=none", f"++env.kwargs.x={number}", *later]
        last = composer.compose(lines)
    assert OmegaConf.to_container(last) == OmegaConf.to_container(app.compose(lines))
