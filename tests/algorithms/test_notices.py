"""Numbers that would keep an agent from learning get a notice, and its advice works."""

import re

import pytest
from support.agents import FAMILIES, brief, configure, learn, score, started
from support.awkward import STEPS, named
from support.commands import short_run

import rlplat
from rlplat.learning import batch_check


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(batch_check, "FEWEST_STEPS", 100)
    monkeypatch.setattr(batch_check, "FEWEST_LOOKS", 4)


OFTEN = "checkpoint.every=20"
"""Hogwild workers are told the run's step only when it pauses."""


def notices(agent, *overrides, steps=100, task="Signal", **kwargs):
    cfg = configure(agent, "Cue", named(task), *brief(agent), *overrides, **kwargs)
    with started(cfg) as module:
        learn(module, steps)
        return "\n".join(module.tally.notices.values())


@pytest.mark.parametrize("agent", FAMILIES)
def test_every_family_names_large_observations_and_rewards(agent):
    text = notices(agent, size=1e4, pay=1e5)
    assert re.search(r"observation obs holds numbers as large as 1.*\n.*normalise_obs=true", text)
    assert "agent.reward_scale=1e-05" in text


def test_the_settings_that_are_named_silence_the_notices():
    mended = ["agent.normalise_obs=true", "agent.reward_scale=1e-05"]
    assert not notices("dqn", *mended, size=1e4, pay=1e5)


def test_numbers_that_grow_late_in_a_run_are_noticed():
    with started(configure("a3c", "Cue", named("Signal"), *brief("a3c"), size=1e4, since=150)) as m:
        learn(m, 280)
        assert not m.tally.notices
        learn(m, 500)
        assert list(m.tally.notices) == ["scale of The observation obs"]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"kind": "codes"}, r"varied by only 10, and is divided by 255.*\n.*normalise_obs=true"),
        ({"pay": 1e-4}, "so small.\nStart again with agent.reward_scale=10000"),
        ({"kind": "stuck", "since": 20}, "action_mask forbids every action"),
        ({"kind": "stray", "size": 20}, r"declared within \[0, 1\], and reaches 2"),
    ],
)
def test_each_awkward_kind_of_number_is_named(kwargs, message, impatient):
    assert re.search(message, notices("a3c", OFTEN, steps=200, **kwargs))


@pytest.mark.parametrize("kwargs", [{"size": 1e4}, {"kind": "codes"}])
def test_normalising_mends_what_it_is_advised_for(kwargs):
    settings = [named("Signal"), "agent.unroll_length=16", "agent.gamma=0", "eval.episodes=16"]
    with started(configure("ppo", "Cue", *settings, "agent.normalise_obs=true", **kwargs)) as m:
        learn(m, 2000)
        assert score(m) > 0.9 * STEPS
        assert not m.tally.notices


@pytest.mark.parametrize("name", ["cartpole", "minatar", "lbf", "mpe", "routing", "beacon"])
def test_shipped_tasks_get_no_notice(name, impatient):
    with started(configure("a3c", name, *brief("a3c"), OFTEN)) as module:
        learn(module, 150)
        assert not module.tally.notices


@pytest.mark.parametrize("agent", ["dqn", "qrdqn", "vdn", "async_q", "sac", "td3"])
def test_diverging_values_get_a_warning(agent):
    twin = agent in ("sac", "td3")
    rates = ["agent.critic_lr=0.1", "agent.tau=1"] if twin else ["agent.lr=0.03"]
    rates += [] if twin else ["agent.target_every=1", "agent.recurrent=false"]
    rates += ["agent.unroll_length=2" if agent == "async_q" else "agent.update_every=1"]
    text = notices(agent, *rates, task="Growing", steps=180, continuous=twin)
    assert re.search(r"Q-values are diverging.* at most 1\d\d with agent.gamma=0.99", text)
    assert ("a lower agent.tau" if twin else "a higher agent.target_every") in text


def test_values_that_large_rewards_explain_get_no_warning():
    settings = ["agent.lr=0.03", "agent.update_every=1", "agent.gamma=0.5", "agent.n_step=1"]
    cfg = configure("dqn", "Cue", named("Signal"), *brief("dqn"), *settings, pay=500)
    with started(cfg) as module:
        learn(module, 150)
        total, count = module.tally.sums["loss/q_mean"]
        assert total / count > 100
        assert not module.tally.notices


def test_a_notice_is_shown_once(mlflow, messages):
    rlplat.train(short_run("a3c", "Cue", named("Signal"), size=1e4))
    assert messages.text.count("Start again with agent.normalise_obs=true") == 1
