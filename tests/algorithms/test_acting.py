"""What `Algorithm.act` is given, and what reaches a batch beside the observation."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import tensors
from support.agents import brief, configure, learn, rollout, started

from rlplat.errors import Refusal, RunFailed
from rlplat.results.export import export
from rlplat.results.policy import Policy, Saved
from rlplat.runs import preflight

OWN = "agent.loss=support.tensors."
CLOCKS = ["env.id=support.tensors:TensorClocks-v0"]
DIAL = "env.id=support.vectors:Dial-v0"


@pytest.fixture
def seen():
    tensors.SEEN.clear()
    return tensors.SEEN


def refused(words, *arguments, **kwargs):
    with pytest.raises(Refusal, match=words):
        preflight.check(configure(*arguments, **kwargs), Path.cwd())


@pytest.mark.parametrize("task", ["Counter", "nim"])
def test_act_sees_each_agents_last_action_and_none_at_its_first_step(task):
    with started(configure("ppo", task, OWN + "WatchingPpo", "agent.num_envs=3")) as module:
        batch = rollout(module, 30)
    last, follows = batch.extra["last"], batch.valid[1:] & ~batch.first[1:-1]
    assert torch.equal(last[1:][follows], batch.action["action"][:-1][follows])
    assert last[1:][follows].any() and not last[batch.first[:-1]].any()


@pytest.mark.parametrize(
    ("agent", "name", "task", "more"),
    [
        ("ppo", "WatchingPpo", "Counter", []),
        ("ppo", "WatchingPpo", "duel", ["agent.policies=by_agent"]),
        ("dqn", "WatchingQ", "Counter", []),
        ("vdn", "WatchingQ", "crowd", []),
        ("async_q", "WatchingQ", "Counter", []),
    ],
)
def test_extras_reach_the_loss_with_their_step(agent, name, task, more, seen):
    with started(configure(agent, task, *brief(agent), OWN + name, *more)) as module:
        seen.clear()
        learn(module, 64)
    assert seen
    for batch in seen:
        obs = next(iter(batch.obs.values()))[: len(batch.valid)]
        assert torch.equal(batch.extra["twice"][batch.valid], 2 * obs[batch.valid])


def test_a_policy_that_reads_its_last_action_is_exported_with_it():
    with started(configure("ppo", "Counter", OWN + "Alternating")) as module:
        saved = Saved(module.cfg, module.spec, module.loss)
    obs, policy = np.zeros(module.spec.obs["obs"].shape, np.float32), Policy(saved)
    assert [policy.act(obs) for _ in range(3)] == [1, 0, 1]
    export(saved, Path("policy.onnx"))
    given = {"obs/obs": np.stack([obs, obs]), "last_action/action": np.array([0, 1])}
    outputs = onnxruntime.InferenceSession("policy.onnx").run(None, given)
    assert [x.tolist() for x in outputs] == [[1, 0], [1, 0]]


def test_an_action_of_the_wrong_shape_and_a_hook_that_is_never_called_are_refused():
    refused(r"action/action as torch.int64 \[2, 1\]", "ppo", "Counter", OWN + "Misshapen")
    refused("Override act", "dqn", "Counter", OWN + "Dated")


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_only_critics_see_the_keys_of_critic_only(agent):
    cfg = configure(agent, "vector", *CLOCKS, *brief(agent), "agent.critic_only=[critic]")
    with started(cfg) as module:
        batch, algorithm = rollout(module, 6), module.loss
    batch.obs["critic"].requires_grad_()
    assert not torch.autograd.grad(
        algorithm.network(batch).scores["action"].sum(), batch.obs["critic"], allow_unused=True
    )[0]
    values = algorithm.evaluate(batch)[2] if agent == "ppo" else algorithm.critics.features(batch)
    assert torch.autograd.grad(values.sum(), batch.obs["critic"])[0].any()
    policy = Policy(Saved(cfg, module.spec, algorithm))
    assert policy.act({"clock": np.float32([0, 3])}).shape == (1,)


@pytest.mark.parametrize(
    ("words", "more"),
    [
        ("Did you mean critic", ["agent.critic_only=[critik]"]),
        ("nothing to see", ["agent.critic_only=[critic,clock]"]),
        ("agent.critic=separate", ["agent.critic_only=[critic]", "agent.critic=shared"]),
    ],
)
def test_critic_only_is_refused_where_it_cannot_be_honoured(words, more):
    refused(words, "ppo", "vector", *CLOCKS, *more)


@pytest.mark.parametrize(("agent", "name"), [("ppo", "WatchingPpo"), ("dqn", "WatchingQ")])
@pytest.mark.parametrize("env", ["Cue", "vector"])
def test_kept_info_is_that_of_each_step(agent, name, env, seen):
    cfg = configure(agent, env, DIAL, *brief(agent), OWN + name, "env.keep_info=[age]")
    with started(cfg) as module:
        seen.clear()
        learn(module, 64)
    assert seen
    for batch in seen:
        left = batch.obs["obs"][: len(batch.valid), ..., 0]
        assert torch.equal(batch.info["age"][batch.valid], 4 - left[batch.valid])


def test_a_key_of_keep_info_must_come_at_every_step():
    refused("Did you mean age", "ppo", "Cue", DIAL, "env.keep_info=[agee]")
    cfg = configure("ppo", "Cue", DIAL, "env.keep_info=[more.odd]")
    with pytest.raises((Refusal, RunFailed), match="at every step"), started(cfg) as module:
        learn(module, 8)


def test_the_recorded_probability_is_that_of_the_action_that_act_returns():
    with started(configure("ppo", "cartpole", OWN + "Contrary")) as module:
        module.optimiser.weights += torch.randn_like(module.optimiser.weights)
        batch = rollout(module, 8)
        expected = module.loss.evaluate(batch)[0]
    torch.testing.assert_close(batch.log_prob[batch.valid], expected[batch.valid])


def test_a_forbidden_action_never_reaches_the_environment():
    cfg = configure("ppo", "HighestLegal", OWN + "Reckless")
    with started(cfg) as module, pytest.raises(RunFailed, match=r"Reckless\.act chose 0"):
        learn(module, 64)


def test_a_memory_or_an_extra_that_would_be_lost_is_refused():
    refused("no memory", "ppo", "Counter", OWN + "Forgetful", "agent.recurrent=true")
    refused("called advantage", "ppo", "Counter", OWN + "Clashing")


def test_a_policy_with_an_act_of_its_own_gives_no_probabilities():
    with started(configure("ppo", "cartpole", OWN + "Alternating")) as module:
        policy = Policy(Saved(module.cfg, module.spec, module.loss))
    with pytest.raises(Refusal, match="act of its own"):
        policy.probabilities(np.zeros(4, np.float32))
