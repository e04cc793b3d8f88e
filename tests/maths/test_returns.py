import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlplat.maths.returns import gae, lambda_return, links, td_target
from rlplat.maths.shapes import masked_mean
from rlplat.maths.vtrace import vtrace

fraction = st.floats(0, 1)


@st.composite
def steps(draw):
    """Reward, value, next value, terminated, linked and a log ratio, for one agent."""
    rng, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 20))
    reward, value, later, log_ratio = torch.tensor(rng.normal(size=(4, count)))
    terminated, truncated = torch.tensor(rng.random((2, count)) < 0.15)
    linked = links(torch.ones(count, dtype=bool), terminated, truncated)
    later = torch.where(linked, value.roll(-1), later)
    return reward, value, later, terminated, linked, log_ratio


def onwards(start, linked):
    """The steps from `start` to the end of its trace."""
    end = start
    while linked[end]:
        end += 1
    return range(start, end + 1)


def n_step_return(times, reward, later, terminated, gamma):
    rewards = sum(gamma**k * reward[t] for k, t in enumerate(times))
    return rewards + gamma ** len(times) * later[times[-1]] * (not terminated[times[-1]])


def assert_close(fast, slow):
    np.testing.assert_allclose(fast, np.array(slow, float), atol=1e-5)


@given(steps(), fraction, fraction, st.none() | st.integers(1, 6))
def test_lambda_return_is_the_weighted_mean_of_n_step_returns(data, gamma, lam, n_step):
    reward, _, later, terminated, linked, _ = data
    slow = []
    for start in range(len(reward)):
        times = onwards(start, linked)[:n_step]
        weights = [(1 - lam) * lam**k for k in range(len(times) - 1)] + [lam ** (len(times) - 1)]
        returns = [
            n_step_return(times[: k + 1], reward, later, terminated, gamma)
            for k in range(len(times))
        ]
        slow.append(np.dot(weights, returns))
    assert_close(lambda_return(reward, later, terminated, linked, gamma, lam, n_step), slow)


@given(steps(), fraction, fraction)
def test_gae_is_the_discounted_sum_of_errors(data, gamma, lam):
    reward, value, later, terminated, linked, _ = data
    errors = reward + gamma * later * ~terminated - value
    slow = [
        sum((gamma * lam) ** k * errors[t] for k, t in enumerate(onwards(start, linked)))
        for start in range(len(reward))
    ]
    assert_close(gae(reward, value, later, terminated, linked, gamma, lam), slow)


@given(steps(), fraction, st.floats(0.5, 2), st.floats(0.5, 2))
def test_vtrace_matches_the_sum_in_the_paper(data, gamma, max_rho, max_c):
    reward, value, later, terminated, linked, log_ratio = data
    rho, c = log_ratio.exp().clamp(max=max_rho), log_ratio.exp().clamp(max=max_c)
    errors, count = reward + gamma * later * ~terminated - value, len(reward)
    targets = [
        value[s]
        + sum(gamma ** (t - s) * c[s:t].prod() * rho[t] * errors[t] for t in onwards(s, linked))
        for s in range(count)
    ]
    after = [targets[t + 1] if linked[t] else later[t] * ~terminated[t] for t in range(count)]
    advantages = [rho[t] * (reward[t] + gamma * after[t] - value[t]) for t in range(count)]
    fast = vtrace(log_ratio, reward, value, later, terminated, linked, gamma, max_rho, max_c)
    assert_close(fast[0], targets)
    assert_close(fast[1], advantages)


def test_a_huge_reward_after_a_truncation_changes_no_earlier_target():
    zeros, never = torch.zeros(6), torch.zeros(6, dtype=bool)
    linked = links(~never, never, torch.arange(6) == 2)

    def targets(reward):
        return torch.stack([
            gae(reward, zeros, zeros + 1, never, linked, 0.9, 0.95),
            lambda_return(reward, zeros + 1, never, linked, 0.9, 1.0, 3),
            *vtrace(zeros, reward, zeros, zeros + 1, never, linked, 0.9),
        ])  # fmt: skip

    plain, spiked = targets(zeros), targets(1e9 * (torch.arange(6) == 3))
    assert torch.equal(plain[:, :3], spiked[:, :3])
    assert (spiked[:, 3] > 1e8).all()


def test_targets_carry_no_gradient():
    value, never = torch.ones(3, requires_grad=True), torch.zeros(3, dtype=bool)
    reward, linked = torch.ones(3), links(~never, never, never)
    assert not td_target(reward, value, never, 0.9).requires_grad
    assert not lambda_return(reward, value, never, linked, 0.9, 0.5, 2).requires_grad
    assert not gae(reward, value, value, never, linked, 0.9, 0.5).requires_grad


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"reward \[4\], next_value \[4, 1\]"):
        td_target(torch.ones(4), torch.ones(4, 1), torch.zeros(4, dtype=bool), 0.9)


def test_the_mean_of_no_valid_entries_is_zero():
    assert masked_mean(torch.full((2,), torch.nan), torch.zeros(2, dtype=bool)) == 0
