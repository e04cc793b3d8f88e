import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.agents import brief, configure, learn, started

from rlplat.errors import RunFailed
from rlplat.experience.priorities import SumTree


@pytest.mark.parametrize("terminates", [False, True])
def test_n_step_transitions_stop_at_the_end_of_an_episode(terminates):
    cfg = configure("dqn", "Endless", *brief("dqn"), "agent.gamma=0.5", terminates=terminates)
    with started(cfg) as module:
        learn(module, 30)
        batch = module.sampler.read(np.arange(1, 6), np.zeros(5, int), np.zeros(5, int))
    assert batch["extra/span"][0].ravel().tolist() == [3, 3, 3, 2, 1]
    assert batch["reward"][0].ravel().tolist() == [1.75, 1.75, 1.75, 1.5, 1]
    assert batch["terminated"][0].ravel().tolist() == [False, False, *[terminates] * 3]


def test_replay_keeps_native_types():
    with started(configure("vdn", "minatar", *brief("vdn"))) as module:
        assert module.replay.arrays["obs/obs"].dtype == bool


def test_whole_episodes_are_drawn_after_the_ring_has_wrapped():
    cfg = configure("vdn", "Counter", *brief("vdn"), "agent.replay=episodes", lengths=[2, 9])
    with started(cfg) as module:
        learn(module, 900)
        batch = module.sampler.draw(200)
    ages, alive = batch["obs/obs"][..., 0, 0], batch["alive"][..., 0]
    assert (ages == np.arange(10)[:, None])[alive].all()
    assert set(batch["valid"].sum(0).ravel()) == {2, 9}


def test_an_episode_too_long_for_replay_is_named():
    cfg = configure("vdn", "Counter", *brief("vdn"), "agent.replay=episodes", lengths=[900])
    with started(cfg) as module, pytest.raises(RunFailed, match=r"Raise agent\.buffer_size"):
        learn(module, 900)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=1500).filter(any))
def test_the_sum_tree_finds_what_a_running_sum_would(weights):
    tree, mass = SumTree(len(weights)), np.arange(sum(weights)) + 0.5
    tree.set(np.arange(len(weights)), np.array(weights, float))
    assert np.array_equal(tree.find(mass), np.searchsorted(np.cumsum(weights), mass))


def test_prioritised_replay_favours_large_errors_and_corrects_for_it():
    settings = ["agent.prioritised=true", "agent.priority_alpha=1", "agent.priority_beta=1"]
    with started(configure("dqn", "Counter", *brief("dqn"), *settings)) as module:
        learn(module, 700)
        for _ in range(5):
            ages = module.sampler.draw(2000)["obs/obs"][:1, ..., 0]
            module.sampler.update_priorities(torch.tensor(np.where(ages == 0, 8.0, 1.0)))
        batch = module.sampler.draw(2000)
    favoured = batch["obs/obs"][0, :, 0, 0] == 0
    assert batch["valid"][0].all()
    assert favoured.mean() == pytest.approx(0.8, abs=0.03)
    assert batch["extra/weight"][0, favoured] == pytest.approx(1 / 8, abs=1e-3)


def test_saving_writes_only_what_is_new_and_copies_little():
    with started(configure("dqn", "atari", "agent.buffer_size=20_000")) as module:
        replay, folder = module.replay, Path("replay")
        replay.count = replay.capacity
        tracemalloc.start()
        replay.write(replay.plan(), folder)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        before = set(folder.iterdir())
        learn(module, 8)
        replay.write(replay.plan(), folder)
    assert peak < replay.arrays["obs/obs"].nbytes / 3
    (new,) = set(folder.iterdir()) - before
    assert new.stat().st_size < 200_000
