import copy

import pytest
import torch
from support.agents import AGENTS, batches_of, brief, configure, learn, rollout, started

from rlplat.networks.encoders import FieldsEncoder


class WithBuffers(FieldsEncoder):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.layers.append(torch.nn.BatchNorm1d(self.width))


@pytest.mark.parametrize("double", [False, True])
def test_vdn_has_the_right_target_when_members_die_at_different_times(double):
    plain = ["agent.dueling=false", "agent.td_lambda=0", "agent.gamma=0.5", "agent.num_envs=1"]
    with started(configure("vdn", "crowd", *plain, f"agent.double={double}")) as module:
        module.optimiser.weights += 0.3 * torch.randn_like(module.optimiser.weights)
        loss, batch = module.loss, rollout(module, 16)
        errors = loss(batch).errors[:, 0]
    online, target = (net(batch).scores["action"][:, 0] for net in (loss.network, loss.target))
    for t, error in enumerate(errors):
        expected = 0
        for n in range(3):
            if batch.valid[t, 0, n]:
                expected += batch.reward[t, 0, n] - online[t, n, batch.action["action"][t, 0, n]]
            if batch.valid[t].any() and batch.alive[t + 1, 0, n]:
                expected += (
                    0.5 * target[t + 1, n, (online if double else target)[t + 1, n].argmax()]
                )
        assert error.item() == pytest.approx(torch.as_tensor(expected).item(), abs=1e-3)


@pytest.mark.parametrize("agent", AGENTS)
def test_empty_slots_add_no_loss(agent):
    with started(configure(agent, "crowd", *brief(agent), "agent.recurrent=true")) as module:
        with batches_of(module) as batches:
            learn(module, 100)
        batch = next(batch for batch in batches if not batch.alive.all())
        spoilt = copy.deepcopy(batch)
        spoilt.obs["obs"][~batch.alive] = 1e6
        spoilt.reward[~batch.valid] = 1e6
        spoilt.action["action"][~batch.valid] = 1
        torch.testing.assert_close(module.loss(spoilt).total, module.loss(batch).total)


@pytest.mark.parametrize("agent", ["dqn", "qmix", "async_q"])
def test_the_target_gets_buffers_as_well_as_parameters(agent, monkeypatch):
    monkeypatch.setattr("support.tasks.WithBuffers", WithBuffers, raising=False)
    own = ["agent.network.encoder=support.tasks.WithBuffers", "agent.target_every=1"]
    with started(configure(agent, "Counter", *brief(agent), *own)) as module:
        learn(module, 100)
        online, target = module.loss.network.state_dict(), module.loss.target.state_dict()
        assert module.loss.network.encoder.layers[-1].running_mean.any()
        assert all(torch.equal(online[name], target[name]) for name in online)
        assert not any(weights.requires_grad for weights in module.loss.target.parameters())


@pytest.mark.parametrize("agent", ["qmix", "mappo"])
@pytest.mark.parametrize("with_state", [True, False])
def test_the_global_state_is_used_and_its_absence_announced(agent, with_state, messages):
    with started(configure(agent, "crowd", *brief(agent), with_state=with_state)) as module:
        with batches_of(module) as batches:
            learn(module, 64)
        assert ("has no state()" in messages.text) != with_state
        if with_state:
            batch, before = batches[-1], module.loss(batches[-1]).total
            assert (batch.state[batch.alive.any(-1)][:, 1] == 7).all()
            batch.state += 1
            assert module.loss(batch).total != before


@pytest.mark.parametrize("recurrent", [False, True])
def test_ppo_starts_each_rollout_at_a_ratio_of_one(recurrent):
    settings = ["agent.normalise_obs=true", "agent.lr=1e-12", f"agent.recurrent={recurrent}"]
    with started(
        configure("ppo", "crowd", *brief("ppo"), *settings, "agent.sequence_length=5")
    ) as module:
        learn(module, 31)
    assert module.tally.sums["loss/approx_kl"][0] == pytest.approx(0, abs=1e-6)


def test_burn_in_refreshes_a_stale_state_and_adds_no_loss():
    settings = ["agent.burn_in=3", "agent.lr=1e-12"]
    with started(configure("iql", "Counter", *brief("iql"), *settings, lengths=[50])) as module:
        with batches_of(module) as batches:
            learn(module, 64)
        batch = batches[-1]
        errors = module.loss(batch).errors
        module.loss.burn_in = 0
        torch.testing.assert_close(errors, module.loss(batch).errors[3:])
