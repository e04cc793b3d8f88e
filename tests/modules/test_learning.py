"""Every agent solves tiny tasks whose answer is known."""

import pytest
import torch
from support.agents import (
    AGENTS,
    FAMILIES,
    POLICY_GRADIENT,
    REPLAYING,
    brief,
    configure,
    learn,
    rollout,
    score,
    started,
)
from support.cases import slow_except

from rlplat.maths.actions import ActionDistribution

each_agent = pytest.mark.parametrize("agent", slow_except(AGENTS, *FAMILIES))


def quick(agent):
    """Settings that suit a tiny task."""
    settings = ["agent.lr=5e-3", "agent.network.hidden=[32]", "agent.network.core_size=16"]
    if agent == "pqn":
        return [*settings, "agent.epsilon_steps=1000", "agent.num_envs=8", "agent.unroll_length=8"]
    if agent not in POLICY_GRADIENT:
        settings += ["agent.epsilon_steps=1000", "agent.target_every=10"]
    if agent in REPLAYING:
        settings += ["agent.learning_starts=100", "agent.update_every=16", "agent.unroll_length=4"]
    return settings + ["agent.unroll_length=16"] * (agent in ("ppo", "mappo"))


def solves(cfg, best, within):
    cfg.eval.episodes = 40
    with started(cfg) as module:
        for steps in range(1000, within + 1, 1000):
            learn(module, steps)
            if score(module) >= best:
                return True
    return False


@each_agent
def test_untuned_defaults_match_a_cue(agent):
    assert solves(configure(agent, "Cue"), 1, within=40_000)


@each_agent
def test_the_best_legal_action_is_learnt_and_no_illegal_one_is_taken(agent):
    assert solves(configure(agent, "HighestLegal", *quick(agent)), 2, within=20_000)


@each_agent
def test_a_recurrent_agent_remembers_a_cue(agent):
    cfg = configure(agent, "Cue", *quick(agent), "agent.recurrent=true", options=2, delay=2)
    assert solves(cfg, 1, within=30_000)


@pytest.mark.parametrize(
    ("agent", "option"),
    [
        ("dqn", "agent.prioritised=true"),
        ("qrdqn", "agent.prioritised=true"),
        ("vdn", "agent.replay=episodes"),
        ("vdn", "agent.burn_in=2"),
        ("vdn", "agent.network.core=gru"),
        ("async_q", "agent.n_step=1"),
    ],
)
def test_each_variant_remembers_too(agent, option):
    cfg = configure(agent, "Cue", *quick(agent), "agent.recurrent=true", option, options=2, delay=2)
    assert solves(cfg, 1, within=30_000)


@pytest.mark.parametrize("agent", POLICY_GRADIENT)
def test_a_continuous_action_is_learnt_in_the_environments_units(agent):
    assert solves(configure(agent, "Aim", *quick(agent)), 0.85, within=20_000)


def first_value(module):
    loss, batch = module.loss, rollout(module, 2)
    if module.cfg.agent.name in POLICY_GRADIENT:
        value = loss.evaluate(batch)[2][1].mean()
        if (scale := getattr(loss, "value_targets", None)) is not None:
            value = value / scale.precision + scale.mean
        return value.item()
    output = loss.network(batch)
    if module.cfg.agent.name == "qrdqn":
        return loss(batch).metrics["q_mean"].item()
    choices = ActionDistribution(module.spec.heads, output.scores, {})
    value = choices.q_value(choices.greedy(), output.value)
    if loss.uses_state:
        value = loss.mixer(value, batch.alive, batch.obs["obs"][:, :, 0])
    return value[1].mean().item()


@each_agent
def test_value_bootstraps_through_a_time_limit(agent):
    settings = [
        "agent.gamma=0.8",
        "agent.recurrent=false",
        "agent.lr=2e-2",
        "agent.lr_decay_steps=3500",
    ]
    with started(configure(agent, "Endless", *quick(agent), *settings)) as module:
        learn(module, 3500)
        assert first_value(module) == pytest.approx(5, abs=0.25)


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_value_stops_at_a_termination(agent):
    settings = ["agent.gamma=0.9", "agent.lr=2e-2"]
    with started(configure(agent, "Endless", *quick(agent), *settings, terminates=True)) as module:
        learn(module, 3000)
        assert 2 < first_value(module) < 4.5


@pytest.mark.parametrize(("agent", "steps", "expected"), [("qmix", 5000, 8), ("vdn", 2500, 7)])
def test_the_two_step_game_ends_as_the_qmix_paper_reports(agent, steps, expected):
    quicker = ["agent.recurrent=false", "agent.lr=4e-3", "agent.target_every=25"]
    with started(configure(agent, "two_step", *quicker, f"agent.lr_decay_steps={steps}")) as module:
        learn(module, steps)
        assert score(module) == expected
        batch = rollout(module, 30)
        errors = module.loss(batch).errors
    risky = batch.valid.any(-1) & (batch.obs["obs"][:-1, :, 0, 0] == 2)
    assert len(batch.action["action"][risky].unique(dim=0)) == 4
    worst = torch.linalg.vector_norm(errors[risky], torch.inf)
    assert worst < 0.2 if agent == "qmix" else worst > 1


def test_updates_wait_until_a_whole_burst_is_due():
    settings = [*brief("dqn"), "agent.update_every=2", "agent.updates_at_once=5"]
    with started(configure("dqn", "Counter", *settings)) as module:
        counts = set()
        while module.tally.steps < 64:
            module.run_cycle()
            counts.add(module.tally.updates)
    assert counts == {0, 5, 10, 15, 20}


def test_a_gaussian_policy_starts_with_the_deviation_that_was_asked_for():
    with started(configure("ppo", "Aim", "agent.initial_log_std=-2")) as module:
        batch = rollout(module, 300)
    (actions,) = batch.action.values()
    assert actions[batch.valid].std().item() == pytest.approx(torch.e**-2, rel=0.1)
