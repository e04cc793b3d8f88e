import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.agents import configure, learn, rollout, started

from rlplat.errors import Refusal
from rlplat.maths.quantiles import quantile_loss


def slow_loss(quantiles, samples, huber):
    total, count = 0, len(quantiles)
    for i, quantile in enumerate(quantiles):
        for sample in samples:
            error = sample - quantile
            size = error.abs()
            if huber:
                size = 0.5 * error**2 if size <= 1 else size - 0.5
            total += abs((i + 0.5) / count - float(error < 0)) * size / count
    return total


@given(st.integers(1, 6), st.booleans(), st.integers(0, 999))
def test_the_quantile_loss_and_its_gradient_are_the_papers(count, huber, seed):
    quantiles, samples = 2 * torch.randn(2, count, generator=torch.Generator().manual_seed(seed))
    quantiles.requires_grad_()
    ours, theirs = (f(quantiles, samples, huber) for f in (quantile_loss, slow_loss))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x, quantiles) for x in (ours, theirs)))


def test_the_quantiles_of_a_uniform_reward_are_learnt():
    settings = ["agent.quantiles=4", "agent.huber=false", "agent.dueling=false", "agent.gamma=0"]
    settings += ["agent.learning_starts=500", "agent.lr=5e-3", "agent.lr_decay_steps=4000"]
    settings += ["agent.update_every=8", "agent.network.hidden=[8]"]
    with started(configure("qrdqn", "Noise", *settings, kind="smallest")) as module:
        learn(module, 4000)
        quantiles = module.loss.network(rollout(module, 2)).scores["action"][1].mean((0, 1, 3))
    assert quantiles.tolist() == pytest.approx([0.125, 0.375, 0.625, 0.875], abs=0.05)


def test_actions_with_arguments_are_refused_by_name():
    with (
        pytest.raises(Refusal, match="qrdqn has no quantiles"),
        started(configure("qrdqn", "beacon")),
    ):
        pass
