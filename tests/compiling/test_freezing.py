"""Weights that other code freezes, thaws or replaces, in eager and in compiled updates."""

import copy

import pytest
import torch
from support.agents import brief, configure, learn, started
from support.compiled import some_batches, train
from torch import nn

from rlplat.errors import RunFailed
from rlplat.learning.groups import trained

WAYS = [False, True]


def prepared(agent="dqn", *settings):
    cfg = configure(agent, "Aim" if agent == "sac" else "Cue", *brief(agent), *settings)
    return cfg, *some_batches(cfg)


def first_weight(loss):
    return next(loss.network.parameters())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "settings", [["ppo"], ["sac"], ["dqn", "agent.optimizer={_target_:torch.optim.AdamW}"]]
)
def test_a_frozen_weight_stays_fixed_while_the_others_learn(way, settings, graphs):
    cfg, loss, batches = prepared(*settings)
    then = {}

    def freeze(loss, step):
        if step == 4:
            first_weight(loss).requires_grad_(False)
            then.update(copy.deepcopy(loss.network.state_dict()))

    now = train(cfg, loss, batches, way, freeze).learner.algorithm.network.named_parameters()
    fixed = [torch.equal(weight, then[name]) for name, weight in now]
    assert fixed[0] and not any(fixed[1:])


@pytest.mark.parametrize("way", WAYS)
def test_freezing_thawing_and_clearing_the_moments_is_as_in_pytorchs_adam(way, graphs):
    cfg, loss, batches = prepared("dqn", "agent.max_grad_norm=1e9", "agent.lr_decay_steps=0")

    def meddle(loss, optimizer, step):
        first_weight(loss).requires_grad_(not 2 <= step < 6)
        if step == 9:
            optimizer.state.clear()

    plain = copy.deepcopy(loss)
    adam = torch.optim.Adam(trained(plain), cfg.agent.lr, eps=cfg.agent.adam_eps)
    learner = train(cfg, loss, [], way).learner
    for step, batch in enumerate(batches):
        adam.zero_grad()
        plain(batch).total.backward()
        adam.step()
        meddle(plain, adam, step)
        learner.update(batch, step)
        meddle(learner.algorithm, learner.optimizers[0], step)
        if step == 7:  # as a resume does
            saved = copy.deepcopy(learner.state_dict())
            learner = train(cfg, learner.algorithm, [], way).learner
            learner.load_state_dict(saved)
    torch.testing.assert_close(
        learner.algorithm.state_dict(), plain.state_dict(), rtol=0, atol=2e-6
    )


@pytest.mark.parametrize("way", WAYS)
def test_a_whole_group_may_be_frozen(way, graphs):
    cfg, loss, batches = prepared("sac")
    learner = train(cfg, loss, [], way).learner
    learner.algorithm.network.requires_grad_(False)
    for step, batch in enumerate(batches[:3]):
        assert learner.update(batch, step)
    torch.testing.assert_close(learner.algorithm.network.state_dict(), loss.network.state_dict())
    assert not all(map(torch.equal, learner.algorithm.parameters(), loss.parameters()))


@pytest.mark.parametrize("way", WAYS)
def test_a_new_layer_that_no_optimiser_holds_stops_the_run(way, graphs):
    cfg, loss, batches = prepared()

    def replace(loss, step):
        layers = loss.network.encoder.layers
        if step == 4:
            layers[0] = nn.Linear(layers[0].in_features, layers[0].out_features)

    with pytest.raises(RunFailed, match=r"layers\.0\.weight, which became trainable"):
        train(cfg, loss, batches, way, replace)


@pytest.mark.parametrize("agent", ["a3c", "impala"])
def test_a_weight_that_is_frozen_in_the_main_process_stays_fixed_under_workers(agent):
    with started(configure(agent, "Cue", *brief(agent))) as module:
        learn(module, 40)
        first_weight(module.loss).requires_grad_(False)
        then = copy.deepcopy(list(module.loss.network.parameters()))
        learn(module, module.tally.steps + 80)
        fixed = list(map(torch.equal, module.loss.network.parameters(), then))
    assert fixed[0] and not any(fixed[1:])


@pytest.mark.parametrize("way", WAYS)
def test_a_hook_on_the_default_optimiser_is_called_at_every_step(way, graphs):
    cfg, loss, batches = prepared()
    learner, calls = train(cfg, loss, batches[:3], way).learner, []
    learner.optimizers[0].register_step_post_hook(lambda *_: calls.append(None))
    for step, batch in enumerate(batches[3:]):
        learner.update(batch, step)
    assert len(calls) == len(batches) - 3


@pytest.mark.parametrize(
    ("way", "register", "message"),
    [
        (True, torch.Tensor.register_hook, "a weight has a hook"),
        (False, torch.Tensor.register_post_accumulate_grad_hook, "would never be called"),
    ],
)
def test_a_hook_on_a_weight_is_not_ignored(way, register, message, graphs):
    cfg, loss, batches = prepared()

    def add(loss, step):
        if step == 4:
            register(first_weight(loss), lambda _: None)

    with pytest.raises(RunFailed, match=message):
        train(cfg, loss, batches, way, add)


@pytest.mark.parametrize("way", WAYS)
def test_a_weight_that_was_frozen_stays_fixed_after_a_resume(way, graphs):
    cfg, loss, batches = prepared()
    first, second = (train(cfg, loss, [], way).learner for _ in range(2))
    first_weight(first.algorithm).requires_grad_(False)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for step, batch in enumerate(batches[:4]):
        first.update(batch, step)
        second.update(batch, step)
    assert torch.equal(first.weights, second.weights)
    assert torch.equal(first_weight(second.algorithm), first_weight(loss))
