import pytest
import torch
from support.agents import AGENTS, batches_of, brief, configure, learn, rollout, started

from rlplat.learning.groups import trained


@pytest.mark.parametrize("core", ["lstm", "gru", "transformer"])
@pytest.mark.parametrize("name", ["crowd", "beacon"])
def test_learning_over_a_sequence_sees_what_acting_step_by_step_saw(name, core):
    cfg = configure(
        "impala",
        name,
        "agent.recurrent=true",
        f"agent.network.core={core}",
        "agent.network.context=5",
    )
    with started(cfg) as module:
        module.optimiser.weights += 0.1 * torch.randn_like(module.optimiser.weights)
        batch = rollout(module, 40)
        log_prob = module.loss.evaluate(batch)[0]
    assert batch.first[2:].any()
    torch.testing.assert_close(
        log_prob[batch.valid], batch.log_prob[batch.valid], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_every_parameter_gets_a_gradient(agent):
    recurrent = ["agent.recurrent=true", "agent.network.skip=false", "agent.network.hidden=[16]"]
    with started(configure(agent, "Noise", *brief(agent), *recurrent, kind="nested")) as module:
        with batches_of(module) as batches:
            learn(module, 64)
        gradients = torch.autograd.grad(module.loss(batches[-1]).total, trained(module.loss))
    assert all(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("agent", AGENTS)
def test_axes_of_size_one_work(agent):
    ones = ["agent.num_envs=1", "agent.unroll_length=1", "agent.network.core_size=1"]
    ones += ["agent.batch_size=1"] * (agent not in ("a3c", "async_q"))
    cfg = configure(agent, "Noise", *brief(agent), *ones, "agent.recurrent=true", kind="smallest")
    with started(cfg) as module:
        learn(module, 60)
    assert module.tally.updates > 0
    assert module.tally.nan_events == 0


def test_bf16_stays_close_to_float32():
    with started(configure("impala", "Noise", "hardware.precision=32", kind="nested")) as module:
        batch = rollout(module, 4)
        exact = module.loss.evaluate(batch)[2]
        module.loss.use_bf16(True)
        rough = module.loss.evaluate(batch)[2]
    assert not torch.equal(exact, rough)
    torch.testing.assert_close(exact, rough, atol=0.1, rtol=0)
