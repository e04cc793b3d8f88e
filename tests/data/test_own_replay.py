"""Replay as a user has it: episodes go in, and transitions, sequences and episodes come out."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support.agents import brief, configure, learn, resumes_exactly, started

from rlplat.envs.spaces import describe_spaces
from rlplat.errors import Refusal, RunFailed
from rlplat.experience.episodes import Episode
from rlplat.experience.replay import Replay
from rlplat.experience.samplers import Episodes, Relabelled, Sequences, Transitions

SPACES = (spaces.Box(0, 99, (3,)), spaces.Discrete(2))
SPEC = describe_spaces({"agent": SPACES}, masked=False)
LENGTHS = st.lists(st.integers(1, 6), min_size=3, max_size=12)


def episode(number, length):
    """It shows its number, its age and its length, and pays its age. An even one terminates."""
    ages = np.arange(length + 1)
    obs = np.stack([0 * ages + number, ages, 0 * ages + length], 1)
    return Episode({"obs": obs}, {"action": ages[:-1] % 2}, ages[:-1], number % 2 == 0)


def filled(lengths, size=400, num_envs=1):
    replay = Replay(SPEC, size, num_envs)
    replay.add_episodes([episode(*pair) for pair in enumerate(lengths)])
    return replay


def shown(batch, row=0):
    return batch.obs["obs"][row, :, 0].T


@given(LENGTHS, st.integers(1, 3), st.integers(1, 3), st.sampled_from([24, 400]))
def test_a_transition_sums_the_steps_up_to_its_episodes_end(lengths, num_envs, steps, size):
    batch = Transitions(filled([*lengths, 6], size, num_envs), steps, gamma=0.5).sample(50)
    (number, age, length), (same, later, _) = shown(batch), shown(batch, 1)
    assert torch.equal(number, same) and torch.equal(later, torch.minimum(age + steps, length))
    expected = sum(0.5**k * (age + k) * (age + k < length) for k in range(steps))
    assert torch.equal(batch.reward[0, :, 0], expected)
    assert torch.equal(batch.terminated[0, :, 0], (later == length) & (number % 2 == 0))
    assert batch.valid.all() and torch.equal(batch.action["action"][0, :, 0], age.long() % 2)


@given(LENGTHS, st.integers(1, 2))
def test_a_sequence_marks_where_episodes_start_and_end(lengths, num_envs):
    batch = Sequences(filled([6, 6, *lengths], num_envs=num_envs), 3, burn_in=1).sample(50)
    number, age, length = batch.obs["obs"][:, :, 0].unbind(-1)
    assert batch.valid.shape == (4, 50, 1) and batch.valid[1].all()
    assert torch.equal(batch.valid[..., 0], (age < length)[:-1])
    assert torch.equal(batch.first[..., 0], (age == 0) & (length > 0))
    assert torch.equal(batch.truncated[..., 0], ((age + 1 == length) & (number % 2 == 1))[:-1])


def test_a_sampler_sees_episodes_that_are_added_after_it_was_made():
    replay = Replay(SPEC, 100)
    sampler = Episodes(replay)
    assert sampler.sample(4) is None
    replay.add_episodes([episode(0, 2), episode(1, 5)])
    assert sampler.sample(40).valid.sum(0).unique().tolist() == [2, 5]


@given(LENGTHS, st.sampled_from(["future", "final", "episode"]), st.sampled_from([20, 400]))
def test_relabelling_is_given_another_step_of_the_same_episode(lengths, other, size):
    def relabel(batch, others):
        return dataclasses.replace(batch, extra={"other": shown(others)})

    replay = filled(lengths, size, 2)
    sampler = Relabelled(replay, relabel, other)
    sampler.sample(1)
    replay.add_episodes([episode(50, 6), episode(51, 6)])
    batch = sampler.sample(300)
    (number, age, length), (same, other_age, _) = shown(batch), batch.extra["other"]
    assert torch.equal(number, same) and (other_age < length).all()
    assert (other_age < age).any() == (other == "episode")
    assert (other_age + 1 == length).all() == (other == "final")


def test_agents_that_leave_early_end_where_their_steps_do():
    spec = describe_spaces(dict.fromkeys("ab", SPACES), masked=False, multi_agent=True)
    replay, zeros, valid = Replay(spec, 10), np.zeros((3, 2)), [[1, 1], [0, 1], [0, 1]]
    team = Episode(
        {"obs": np.ones((4, 2, 3))}, {"action": zeros}, zeros, [True, False], valid=valid
    )
    replay.add_episodes([team])
    batch = Episodes(replay, groups=spec.teams).sample(1)
    assert batch.terminated[:, 0].tolist() == [[True, False], [False, False], [False, False]]
    assert batch.alive[:, 0].sum(0).tolist() == [1, 4] and batch.truncated[2, 0, 1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"obs": {"obs": np.zeros((2, 3))}}, r"shape \(2, 3\)"),
        ({"action": {}}, "no action/action"),
        ({"action": {"action": [0.5, 1]}}, "int64 cannot"),
        ({"action": {"action": [7, 1]}}, "outside its space"),
        ({"terminated": [False, True]}, "terminated has shape"),
        ({"reward": [0, np.nan]}, "not finite"),
        ({"info": {"cost": [0, 1]}}, "does not hold"),
    ],
)
def test_a_faulty_episode_is_refused_and_nothing_is_added(change, words):
    replay = Replay(SPEC, 100)
    with pytest.raises(Refusal, match=f"Episode 1.*{words}"):
        replay.add_episodes([episode(0, 2), dataclasses.replace(episode(1, 2), **change)])
    assert replay.count == 0


def test_a_run_learns_from_episodes_that_are_added_before_it_starts():
    with started(configure("dqn", "Endless", *brief("dqn"), "agent.prioritised=true")) as module:
        shown = Episode({"obs": np.ones((5, 1))}, {"action": np.zeros(4)}, np.full(4, 7), True)
        module.replay.add_episodes([shown] * 4)
        learn(module, 12)
        assert (module.sampler.sample(200).reward >= 7).any()
        with pytest.raises(Refusal, match="unfinished"):
            module.replay.add_episodes([shown])


def test_a_relabelled_batch_must_keep_its_shapes():
    def flat(batch, others):
        return dataclasses.replace(batch, reward=batch.reward.flatten())

    with pytest.raises(RunFailed, match=r"reward the shape \[4\]"):
        Relabelled(filled([3, 3]), flat).sample(4)


def hindsight(*overrides):
    module = "agent.module=support.tensors.Hindsight"
    return configure("dqn", "Counter", *brief("dqn"), module, "agent.n_step=1", *overrides)


def test_a_run_that_relabels_resumes_exactly_after_its_replay_has_wrapped():
    assert resumes_exactly(hindsight("agent.buffer_size=60"), 100)


@pytest.mark.parametrize("setting", ["n_step=3", "prioritised=true", "recurrent=true"])
def test_a_sampler_that_would_pass_over_a_setting_is_refused(setting):
    with pytest.raises(Refusal, match="build_sampler"), started(hindsight(f"agent.{setting}")):
        pass
