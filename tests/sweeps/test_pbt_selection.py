import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from rlplat.config.schedules import function_of
from rlplat.sweeps.pbt.history import Member, Round, schedules_of
from rlplat.sweeps.pbt.selection import PbtConfig, choose_parents, perturbed

SEEDS = st.integers(0, 2**31)
SPACE = {
    "lr": FloatDistribution(1e-5, 1e-1, log=True),
    "clip": FloatDistribution(0.1, 0.6),
    "update_every": IntDistribution(2, 8, step=2),
    "gamma": CategoricalDistribution(["0.99", "0.9", "0.999"]),
}


def scored(scores):
    return Round(100, [Member(n, {}, x) for n, x in enumerate(scores)], "return")


def settings(**changed):
    usual = {"population": 8, "every": 1, "replace": 0.25, "perturb": 0.1, "resample": 0, "seed": 0}
    return PbtConfig(**usual | changed)


def test_the_worst_quarter_takes_after_the_best_quarter():
    ended = scored([5, 1, 8, 3, 0, 7, 4, 6])
    draws = [choose_parents(ended, 0.25, np.random.default_rng(seed)) for seed in range(20)]
    assert [{*each} for each in zip(*draws, strict=True)] == [
        *({0}, {2, 5}, {2}, {3}),
        *({2, 5}, {5}, {6}, {7}),
    ]


@given(st.lists(st.none() | st.integers(-3, 3), min_size=2), st.floats(0, 0.5), SEEDS)
def test_a_parent_is_better_and_stays_and_no_failed_member_does(scores, replace, seed):
    scores = [*scores, 0]
    parents = choose_parents(scored(scores), replace, np.random.default_rng(seed))
    for number, parent in enumerate(parents):
        assert scores[parent] is not None
        assert parents[parent] == parent
        assert parent == number or scores[number] is None or scores[parent] > scores[number]


def test_a_value_moves_by_a_share_of_its_interval_or_to_a_neighbour():
    values = {"lr": 1e-3, "clip": 0.6, "update_every": 4, "gamma": 0.9}
    moves = [perturbed(values, SPACE, settings(), np.random.default_rng(n)) for n in range(20)]
    assert {round(math.log10(x["lr"]), 9) for x in moves} == {-3.4, -2.6}
    assert [x["clip"] for x in moves] == [pytest.approx(0.55)] * 20
    assert {x["update_every"] for x in moves} == {2, 6}
    assert {x["gamma"] for x in moves} == {0.99}
    assert perturbed(values, SPACE, settings(perturb=0), np.random.default_rng(0)) == values


@given(st.floats(0, 1), st.floats(0, 1), SEEDS)
def test_values_stay_in_their_ranges(perturb, resample, seed):
    values = {"lr": 1e-5, "clip": 0.6, "update_every": 8, "gamma": 0.999}
    rng = np.random.default_rng(seed)
    for _ in range(5):
        values = perturbed(values, SPACE, settings(perturb=perturb, resample=resample), rng)
        assert 1e-5 <= values["lr"] <= 1e-1
        assert 0.1 <= values["clip"] <= 0.6
        assert values["update_every"] in (2, 4, 6, 8)
        assert values["gamma"] in (0.9, 0.99, 0.999)


@given(st.integers(1, 4), SEEDS)
def test_a_schedule_gives_the_value_that_each_step_was_trained_with(length, seed):
    rng, rounds, lived = np.random.default_rng(seed), [], [[], [], []]
    for index in range(5):
        parents = rng.integers(3, size=3).tolist() if index else range(3)
        members = [Member(parent, {"lr": float(rng.integers(3))}) for parent in parents]
        rounds.append(Round(length * (index + 1), members, "return"))
        lived = [lived[x.parent] + [x.values["lr"]] * length for x in members]
    for number, values in enumerate(lived):
        schedule = function_of(schedules_of(rounds, number)["lr"], "lr")
        assert [schedule(step) for step in range(len(values))] == values
