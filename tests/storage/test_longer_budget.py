"""`resume total_steps=…` and the schedules that are relative to the budget."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support.commands import Command, short_run, sweep

import rlplat

pytestmark = pytest.mark.usefixtures("mlflow")


def logged(name, folder="run"):
    """A metric by step."""
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    entries = map(json.loads, lines)
    return {x["step"]: x["metrics"][name] for x in entries if name in x.get("metrics", {})}


def settings_of(folder="run"):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.parametrize(
    ("agent", "decay"),
    [
        ("dqn", []),  # Its tuned settings decay over the budget.
        ("a3c", []),
        ("ppo", ["agent.lr_decay_steps=200"]),
        ("ppo", ["agent.schedules.lr=[[0,1e-3],[200,0]]"]),
    ],
)
def test_a_decaying_rate_stretches_to_the_new_budget_and_the_run_says_so(agent, decay):
    settings = [agent, "cartpole", "agent.lr=1e-3", "agent.lr_final_fraction=0", *decay]
    done = rlplat.train(short_run(*settings))["steps"]
    # An evaluation forces an entry, however quickly the steps go.
    rlplat.resume("run", ["total_steps=500", "eval.every=100"])
    rates = {step: rate for step, rate in logged("train/lr").items() if done < step < 500}
    assert rates
    assert rates == pytest.approx({step: 1e-3 * (1 - step / 500) for step in rates})
    assert "is stretched from" in Path("run/train.log").read_text()


def test_every_schedule_written_with_the_budget_stretches_and_no_other():
    relative = [
        "agent.epsilon_steps=${total_steps}",
        "agent.priority_beta_steps=${agent.epsilon_steps}",
        "agent.schedules.gamma=[[0,0.9],[50,0.95],[${total_steps},0.99]]",
        "env.schedules.gravity=[[0,5.0],[${total_steps},9.8]]",
    ]
    fixed = ["agent.lr_decay_steps=150", "agent.schedules.priority_alpha=[[0,0.4],[200,0.6]]"]
    settings = ["dqn", "cartpole", "agent.prioritised=true", *relative, *fixed]
    rlplat.train(short_run(*settings))
    for budget in (260, 320):
        rlplat.resume("run", [f"total_steps={budget}"])
    rlplat.train(short_run(*settings, "total_steps=320", folder="fresh"))
    for group in ("agent", "env"):
        assert settings_of()[group] == settings_of("fresh")[group]
    assert logged("train/epsilon").popitem()[1] == pytest.approx(
        logged("train/epsilon", "fresh").popitem()[1], abs=0.01
    )


def test_exploration_that_only_happens_to_end_with_the_budget_does_not_start_again():
    rlplat.train(short_run("dqn", "cartpole", "agent.epsilon_steps=200"))
    rlplat.resume("run", ["total_steps=300"])
    agent = settings_of()["agent"]
    assert (agent["epsilon_steps"], agent["lr_decay_steps"]) == (200, 300)


def test_the_decay_of_a_run_of_an_earlier_release_stretches():
    shutil.copytree(Path(__file__).parent / "format_1" / "dqn", "run")
    rlplat.resume("run", ["total_steps=260"])
    assert settings_of()["agent"]["lr_decay_steps"] == 260


@pytest.mark.slow
def test_the_jobs_of_a_sweep_stretch_too():
    sweep("dqn", "cartpole", "seed=0,1", "agent.epsilon_steps=${total_steps}").wait()
    Command("resume", "sweep", "total_steps=300").wait()
    for job in ("sweep/0", "sweep/1"):
        agent = settings_of(job)["agent"]
        assert (agent["epsilon_steps"], agent["lr_decay_steps"]) == (300, 300)
        assert "is stretched from 200 to 300" in Path(job, "train.log").read_text()
