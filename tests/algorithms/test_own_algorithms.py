"""What the reference promises to an algorithm of the user's."""

from pathlib import Path

import numpy as np
import pytest
from support import own_algorithms
from support.agents import brief, configure, learn, rollout, score, started
from support.commands import short_run

import rlplat
from rlplat.errors import Refusal
from rlplat.runs import preflight

OWN = "agent.loss=support.own_algorithms."


@pytest.fixture
def seen():
    own_algorithms.SEEN.clear()
    return own_algorithms.SEEN


def test_an_on_policy_algorithm_that_is_no_ppo_learns():
    with started(configure("ppo", "Cue", *brief("ppo"), OWN + "Bandit", "agent.lr=2e-3")) as module:
        learn(module, 1500)
        assert score(module) == 1


def test_an_on_policy_algorithm_needs_none_of_ppos_settings(mlflow):
    Path("conf/agent").mkdir(parents=True)
    Path("conf/agent/bandit.yaml").write_text(
        "defaults: [base/common, _self_]\nname: bandit\nunroll_length: 8\nlr: 0.02\n"
        "schema: support.own_algorithms.BanditConfig\nloss: support.own_algorithms.Bandit\n"
        "module: rlplat.modules.on_policy.OnPolicyModule\n"
    )
    task = ["env=gym", "env.id=support.tasks:Cue-v0", "hardware.num_workers=0"]
    summary = rlplat.train(["agent=bandit", *task, "total_steps=1280"])
    assert summary["eval"]["return_mean"] == 1
    assert summary["updates"] == 40  # One for each rollout, half of whose rows end an episode.


@pytest.mark.parametrize(
    ("name", "message"),
    [("NeedsMemory", "trial update"), ("PreparesOneNumber", r"mean the shape \[\]")],
)
def test_what_would_fail_in_training_is_refused_before_it(name, message):
    with pytest.raises(Refusal, match=message):
        preflight.check(configure("ppo", "Cue", OWN + name), Path.cwd())


def test_a_loss_that_fits_trainings_batches_passes_preflight():
    with started(configure("dqn", "mortals", *brief("dqn"), OWN + "OneAgentOnly")) as module:
        learn(module, 60)
    assert module.tally.updates


@pytest.mark.parametrize(
    ("agent", "name", "settings"),
    [
        ("dqn", "StateValue", ["env.agent_id=false"]),
        ("dqn", "StateValue", ["env.agent_id=false", "agent.prioritised=true", "agent.n_step=1"]),
        ("dqn", "TeamQ", ["agent.prioritised=true"]),
        ("iql", "TeamQ", ["agent.replay=episodes"]),
        ("vdn", "TeamQ", ["env.shared_reward=false"]),
        ("ppo", "TeamBandit", []),
        ("ppo", "TeamPpo", ["agent.recurrent=true"]),
    ],
)
def test_uses_state_gives_whole_teams(agent, name, settings, seen):
    cfg = configure(agent, "mortals", *brief(agent), OWN + name, "env.teams=one", *settings)
    with started(cfg) as module:
        learn(module, 60)
    assert module.tally.updates
    assert set(seen) == {4}


def test_uses_state_is_refused_where_group_size_would_split_the_teams():
    pairs = ["agent.group_size=2", "env.shared_reward=false", "env.teams=one"]
    with pytest.raises(Refusal, match=r"agent\.group_size=null"):
        preflight.check(configure("vdn", "mortals", OWN + "TeamQ", *pairs), Path.cwd())


@pytest.mark.parametrize(
    ("agent", "sampling"), [("dqn", "agent.prioritised=true"), ("iql", "agent.replay=episodes")]
)
def test_a_run_that_replayed_single_agents_resumes_with_teams(
    agent, sampling, seen, mlflow, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(own_algorithms.TeamQ, "uses_state", False)
        rlplat.train(short_run(agent, "mortals", OWN + "TeamQ", sampling, "total_steps=100"))
    seen.clear()
    assert rlplat.resume("run", ["total_steps=150"])["status"] == "finished"
    assert set(seen) == {4}


def test_a_teams_n_step_transition_ends_where_its_survivors_do():
    """`early` dies in its second step, `late` joins at age 3, and the episode is cut at 6."""
    settings = [OWN + "TeamQ", "env.teams=one", "agent.gamma=0.5", "agent.n_step=3"]
    with started(configure("dqn", "crowd", *brief("dqn"), *settings)) as module:
        learn(module, 30)
        batch = module.sampler.read(np.array([1, 5]), np.zeros(2, int), np.zeros(2, int))
    assert batch["reward"][0].tolist() == [[1.5, 0, 175], [0, 15, 150]]
    assert batch["terminated"][0].tolist() == [[True, False, False], [False] * 3]
    assert batch["extra/span"][0, :, 2].tolist() == [3, 2]
    assert batch["obs/obs"][1, :, 2, 0].tolist() == [3, 6]


def test_replay_of_single_agents_that_cannot_give_a_state_is_refused():
    cfg = configure("dqn", "mortals", OWN + "TeamQ", "env.teams=one", "agent.policies=by_agent")
    with pytest.raises(Refusal, match=r"Give the environment a state\(\)"):
        preflight.check(cfg, Path.cwd())


@pytest.mark.parametrize("agent", ["mappo", "qmix"])
def test_the_joined_state_holds_the_observations_and_no_agent_ids(agent):
    task = ["env.id=support.own_algorithms", *brief(agent)]
    with started(configure(agent, "crowd", *task, size=20)) as module:
        batch = rollout(module, 2)
        assert "agent_id" in batch.obs
        assert module.loss.joint_state(batch).equal(batch.obs["obs"].flatten(2))
        learn(module, 40)
    assert module.tally.updates
