"""`probabilities` and `values` say what a policy does, and what its loss holds to be true."""

import numpy as np
import pytest
import torch
from support import crowd, tasks
from support.agents import brief, configure, learn, rollout, started

from rlplat.errors import Refusal
from rlplat.results.policy import Policy, Saved

RECURRENT = "agent.recurrent=true"
ONE, MASK = np.ones(1, np.float32), np.array([1, 0, 1, 1])


def policy_of(module, greedy=True):
    return Policy(Saved(module.cfg, module.spec, module.loss), greedy)


@pytest.mark.parametrize(("agent", "settings"), [("ppo", []), ("dqn", ["agent.epsilon_end=0.6"])])
def test_probabilities_are_how_often_it_acts_so(agent, settings):
    with started(configure(agent, "HighestLegal", *settings)) as module:
        module.loss.network.heads[0].linear.bias.data += torch.tensor([0.0, 3, 1, 2])
        policy = policy_of(module, greedy=False)
    counts = np.bincount([policy.act(ONE, MASK) for _ in range(1500)], minlength=4)
    found = policy.probabilities(ONE, MASK)
    assert found.shape == (4,) and found[1] == 0 and found.sum() == pytest.approx(1)
    np.testing.assert_allclose(found, counts / 1500, atol=0.04)
    greedy = policy_of(module).probabilities(ONE, MASK)
    np.testing.assert_allclose(greedy, found if agent == "ppo" else [0, 0, 0, 1])


@pytest.mark.parametrize(
    ("agent", "kind", "settings"),
    [
        ("dqn", "masked", ["agent.dueling=false"]),
        ("dqn", "masked", ["agent.dueling=true", RECURRENT]),
        ("dqn", "several", ["agent.dueling=true"]),
        ("qrdqn", "masked", ["agent.dueling=true"]),
    ],
)
def test_q_values_are_the_losss_own_in_the_environments_units(agent, kind, settings):
    cfg = configure(agent, "Noise", *brief(agent), "agent.reward_scale=0.1", *settings, kind=kind)
    with started(cfg) as module:
        batch, policy = rollout(module, 2), policy_of(module)
    batch = batch.since(1, None)  # The first row comes before the reset.
    network = module.loss.network
    with torch.no_grad():
        output = network(batch, slice(1))
        scores = {name: x.mean(-2) if agent == "qrdqn" else x for name, x in output.scores.items()}
        value = output.value.mean(-1) if agent == "qrdqn" else output.value
        choices = network.choices(output._replace(scores=scores), batch, slice(1))
    (obs,) = (x[0, 0, 0].numpy() for x in batch.obs.values())
    if kind == "masked":
        found = {
            "action": policy.values({"observation": obs}, batch.mask["action"][0, 0, 0].numpy())
        }
    else:
        found = policy.values(obs + np.array([1, 0]))
    for name, head in module.spec.heads.items():
        for option in range(head.size):
            action = choices.greedy() | {name: torch.full_like(batch.action[name], option)}
            expected = choices.q_value(action, value)[0, 0, 0].item() / 0.1
            legal = not head.masked or batch.mask[name][0, 0, 0, option]
            assert found[name][option] == pytest.approx(expected if legal else -np.inf, abs=1e-5)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ppo", ["agent.normalise_rewards=true", "agent.normalise_values=true", "agent.lr=0.01"]),
        ("mappo", ["agent.lr=0.01"]),
        ("td3", ["agent.critic_lr=0.01", "agent.update_every=2"]),
    ],
)
def test_other_agents_value_the_state_in_the_environments_units(agent, settings):
    settings = [*brief(agent), "agent.gamma=0", "agent.reward_scale=0.25", *settings]
    with started(configure(agent, "Noise", *settings, kind="continuous")) as module:
        learn(module, 300)
        policy = policy_of(module)
    seen = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    assert np.mean([policy.values(obs) for obs in seen]) == pytest.approx(0.5, abs=0.15)
    with pytest.raises(Refusal, match="continuous"):
        policy.probabilities(seen[0])


def test_asking_leaves_memory_and_chance_alone():
    with started(configure("ppo", "Cue", RECURRENT)) as module:
        asked, other, greedy = policy_of(module, False), policy_of(module, False), policy_of(module)
    seen = []
    for cue in [0, 4, 4, 4, 2, 4]:
        obs = tasks.Cue().show(cue)
        seen.append(asked.values(obs))
        assert asked.values(obs) == seen[-1]
        assert asked.probabilities(obs).argmax() == greedy.act(obs)
        assert asked.act(obs) == other.act(obs)
    assert len(set(seen)) == len(seen)
    asked.reset()
    assert asked.values(tasks.Cue().show(0)) == seen[0]


def test_each_agent_gets_its_own_options():
    with started(configure("qmix", "crowd", unlike=True)) as module:
        policy, env = policy_of(module), crowd.parallel_env(unlike=True)
    obs, _ = env.reset()
    while env.agents:
        obs = {agent: obs[agent] for agent in env.agents}
        values, actions = policy.values(obs), policy.act(obs)
        assert {agent: q.argmax() for agent, q in values.items()} == actions
        assert all(q.shape == (env.action_space(agent).n,) for agent, q in values.items())
        obs, *_ = env.step(actions)


def test_a_critic_of_the_global_state_is_refused():
    with started(configure("mappo", "crowd", with_state=True)) as module:
        policy = policy_of(module)
    assert policy.probabilities({"early": ONE})["early"].sum() == pytest.approx(1)
    with pytest.raises(Refusal, match="global state"):
        policy.values({"early": ONE})
