"""Cores: what they remember, and that replay gives a learner the memory that the actor had."""

import pytest
import torch
from support.agents import brief, configure, learn, score, started

from rlplat.networks.transformer import Transformer

TRANSFORMER = ["agent.recurrent=true", "agent.network.core=transformer", "agent.network.context=4"]
SMALL = ["agent.network.hidden=[32]", "agent.network.core_size=16"]


def transformer():
    torch.manual_seed(0)
    return Transformer(3, configure("ppo", "Cue", *TRANSFORMER, *SMALL).agent.network)


def test_a_transformer_is_a_function_of_the_last_steps_of_its_episode_alone():
    core, inputs, first = transformer(), torch.randn(12, 5, 3), torch.rand(12, 5) < 0.2
    empty = core.unpack(torch.zeros(5, core.memory_size))
    early, memory = core(inputs[:5], first[:5], empty)
    outputs = torch.cat([early, core(inputs[5:], first[5:], memory)[0]])
    for t, agent in torch.ones_like(first).nonzero().tolist():
        start = max([t - 3, 0, *first[: t + 1, agent].nonzero()[:, 0].tolist()])
        memory = core.unpack(torch.zeros(1, core.memory_size))
        for seen in inputs[start : t + 1, agent]:
            expected, memory = core.step(seen[None], memory)
        torch.testing.assert_close(outputs[t, agent], expected[0], atol=1e-5, rtol=0)


def test_a_transformer_tells_the_order_of_its_steps():
    core, inputs = transformer(), torch.randn(4, 1, 3)
    never, empty = (
        torch.zeros(4, 1, dtype=torch.bool),
        core.unpack(torch.zeros(1, core.memory_size)),
    )
    last = [core(x, never, empty)[0][-1] for x in (inputs, inputs[[1, 0, 2, 3]])]
    assert not torch.allclose(*last, atol=1e-3)


def test_replay_stores_no_transformers_memory_and_rebuilds_it():
    cfg = configure("dqn", "cartpole", *brief("dqn"), *TRANSFORMER, *SMALL, "agent.epsilon_start=0")
    cfg.agent.epsilon_end, cfg.agent.learning_starts = 0.0, 1000
    with started(cfg) as module:
        module.loss.network.encoder.layers[0].weight.data *= 100
        learn(module, 200)
        batch, now, *_ = module.loss.outputs_of(module.sampler.sample(64))
    assert "hidden" not in module.replay.arrays
    taken = batch.action["action"][batch.valid]
    assert (
        torch.equal(now.scores["action"].argmax(-1)[batch.valid], taken)
        and taken.unique().numel() > 1
    )


def test_ppo_with_a_transformer_recalls_a_cue():
    quick = ["agent.lr=3e-3", "agent.unroll_length=16", "agent.batch_size=128", "agent.num_envs=16"]
    with started(configure("ppo", "Cue", *TRANSFORMER, *SMALL, *quick, delay=2)) as module:
        learn(module, 3000)
        assert score(module) == 1


@pytest.mark.parametrize(("agent", "n_step"), [("sac", 1), ("td3", 2)])
def test_a_recurrent_twin_critic_aims_at_a_cue_that_is_gone(agent, n_step):
    quick = ["agent.learning_starts=200", "agent.update_every=2", "agent.batch_size=128"]
    quick += ["agent.lr=5e-3", "agent.critic_lr=1e-2", "agent.tau=0.1", "agent.num_envs=8"]
    memory = ["agent.recurrent=true", "agent.sequence_length=2", "agent.burn_in=1"]
    with started(
        configure(agent, "Recall", *SMALL, *quick, *memory, f"agent.n_step={n_step}")
    ) as module:
        learn(module, 700)
        assert score(module) > -0.1  # Without memory the best is -0.36.
