import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rlplat.maths.ratings import elo, ratings


@st.composite
def results(draw, most=40):
    players = draw(st.integers(2, 6))
    counts = arrays(int, (players, players), elements=st.integers(0, most) | st.just(0))
    wins, draws = draw(counts) * (1 - np.eye(players, dtype=int)), np.triu(draw(counts), 1)
    return wins, draws + draws.T


def expected_scores(rated):
    return 1 / (1 + 10 ** ((rated[None] - rated[:, None]) / 400))


def with_prior(wins, draws):
    return wins + draws / 2 + (1 - np.eye(len(wins))) / (2 * (len(wins) - 1))


def test_ratings_are_those_of_zermelos_iteration():
    wins = np.array([[0, 7, 9, 10], [1, 0, 4, 0], [0, 5, 0, 8], [0, 0, 2, 0]])
    draws = np.array([[0, 2, 1, 0], [2, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]])
    points, strength = with_prior(wins, draws), [1.0] * 4
    for _ in range(1000):
        for i in range(4):
            games = [(points[i, j] + points[j, i]) / (strength[i] + strength[j]) for j in range(4)]
            strength[i] = sum(points[i]) / sum(games)
    slow = 400 * np.log10(strength)
    assert elo(wins, draws) == pytest.approx(slow - slow.mean() + 1000, abs=1e-3)


@given(results(most=1_000_000))
def test_each_player_is_expected_to_score_what_it_did(table):
    rated, points = elo(*table), with_prior(*table)
    expected = ((points + points.T) * expected_scores(rated)).sum(1)
    assert expected == pytest.approx(points.sum(1), rel=1e-6)
    assert rated.mean() == pytest.approx(1000)


@given(results())
def test_order_does_not_matter_and_reversed_results_mirror_the_ratings(table):
    wins, draws = table
    rated = elo(wins, draws)
    assert elo(wins[::-1, ::-1], draws[::-1, ::-1]) == pytest.approx(rated[::-1], abs=1e-3)
    assert elo(wins.T, draws) == pytest.approx(2000 - rated, abs=1e-3)


@given(results())
def test_one_more_win_widens_the_lead(table):
    wins, draws = table
    before = elo(wins, draws)
    wins[0, 1] += 1
    after = elo(wins, draws)
    assert after[0] - after[1] > before[0] - before[1]


def test_intervals_cover_known_ratings_95_times_in_100():
    rng, truth, covered = np.random.default_rng(0), np.array([750, 950, 1000, 1300]), []
    score = expected_scores(truth)
    drawn = 0.6 * np.minimum(score, score.T)
    chances = np.stack([score - drawn / 2, drawn, score.T - drawn / 2], -1)
    for _ in range(150):
        won, draws, lost = np.triu(np.moveaxis(rng.multinomial(40, chances), -1, 0), 1)
        found = ratings(won + lost.T, draws + draws.T, rng, 300)
        covered.append((found.low < truth) & (truth < found.high))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("games", [2, 100, 1_000_000])
def test_a_ladder_of_whitewashes_is_finite_ordered_and_uncertain(games):
    wins = np.triu(np.full((8, 8), games), 1)
    found = ratings(wins, 0 * wins, np.random.default_rng(0), 200)
    assert np.isfinite([found.low, found.high]).all()
    assert (np.diff(found.elo) < 0).all()
    assert found.high[0] > found.elo[0] + 200 and found.low[0] < found.elo[0] - 20
    assert found.ahead[0, -1] == 1 and found.ahead[-1, 0] == 0
