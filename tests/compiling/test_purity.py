"""Compiling never changes what a user's loss computes."""

import pytest
import torch
from support import impure
from support.agents import brief, configure
from support.compiled import assert_agree, some_batches, train

from rlplat.errors import RunFailed

FOLLOWED = [
    *("InAGlobal", "InAnotherClass", "InItsClass", "InItsType", "InAModule", "InAClosure"),
    *("OnAFunction", "InTheBackwardPass"),
]
REFUSED = {
    "CountsInAGlobal": "changes the global CALLS",
    "CountsInAList": "changes the global HISTORY",
    "CountsByAnIterator": r"CountsByAnIterator\.tick \(count\)",
    "ReadsTheEnvironment": "the global os",
    "ReadsTheClock": "the global time",
}


def trainer(name):
    impure.reset()
    cfg = configure("dqn", "Cue", *brief("dqn"), f"agent.loss=support.impure.{name}")
    loss, batches = some_batches(cfg)

    def between(_, step):
        impure.flip(5.0 if step in (4, 5) else 1.0)  # No check falls on the two that follow.

    def run(way):
        impure.reset()
        return train(cfg, loss, batches, way, between)

    return run


@pytest.mark.parametrize("name", [*FOLLOWED, *REFUSED])
def test_auto_trains_a_users_loss_exactly_as_eager_code_does(name, graphs):
    run = trainer(name)
    auto, eager = run("auto"), run(False)
    assert torch.equal(auto.learner.weights, eager.learner.weights)
    assert "Scaled.forward, in impure.py, is not declared pure" in auto.tally.notices["compile"]


@pytest.mark.parametrize("name", FOLLOWED)
def test_true_follows_state_that_other_code_changes(name, graphs):
    run = trainer(name)
    assert_agree(run(True), run(False))
    assert len(graphs) == 2


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
def test_true_refuses_state_that_it_cannot_follow(name, cause, graphs):
    with pytest.raises(RunFailed, match=cause):
        trainer(name)(True)
    assert not graphs


@pytest.mark.parametrize(("agent", "name"), [("dqn", "DeclaredPure"), ("ppo", "OnlyPrepares")])
def test_auto_compiles_what_is_declared_pure_or_outside_the_update(agent, name, graphs):
    cfg = configure(agent, "Cue", *brief(agent), f"agent.loss=support.compiled.{name}")
    loss, batches = some_batches(cfg)
    assert_agree(train(cfg, loss, batches, "auto"), train(cfg, loss, batches, False))
    assert graphs


def test_a_method_that_is_replaced_during_the_run_is_the_one_that_trains(graphs):
    cfg = configure("dqn", "Cue", *brief("dqn"))
    loss, batches = some_batches(cfg)

    def replace(loss, step):
        if step == 4:
            plain = loss.forward
            loss.forward = lambda batch: (x := plain(batch))._replace(total=9 * x.total)

    assert_agree(*(train(cfg, loss, batches, way, replace) for way in ("auto", False)))
