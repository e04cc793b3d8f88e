import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlplat.maths.actions import ActionDistribution
from rlplat.spec import Head

EXTREME = st.floats(-(2.0**100), 2.0**100, width=32)


def one_head(scores, mask):
    return ActionDistribution(
        {"a": Head(scores.shape[-1], masked=True)}, {"a": scores}, {"a": mask}
    )


def sampled(choices):
    torch.manual_seed(0)
    return choices.sample()


@given(st.lists(st.tuples(EXTREME, st.booleans()), min_size=1, max_size=6))
def test_extreme_logits_and_empty_masks_stay_finite_and_legal(options):
    scores = torch.tensor([[score for score, _ in options]], requires_grad=True)
    mask = torch.tensor([[legal for _, legal in options]])
    choices = one_head(scores, mask)
    actions = [choices.greedy(), sampled(choices), choices.epsilon_greedy(1.0)]
    for action in actions:
        assert mask[0, action["a"]] or not mask.any()
    log_prob, entropy = choices.log_prob_and_entropy(actions[1])
    (gradient,) = torch.autograd.grad((log_prob + entropy).sum(), scores)
    assert torch.cat([log_prob, entropy, gradient[0]]).isfinite().all()
    assert not gradient[~mask].any()
    assert mask.any() or log_prob == entropy == 0


def test_samples_follow_the_softmax_over_legal_options():
    scores, mask = torch.tensor([0.0, 9.0, math.log(3)]), torch.tensor([True, False, True])
    choices = one_head(scores.expand(20_000, 3), mask.expand(20_000, 3))
    action = sampled(choices)
    assert (action["a"].bincount() / 20_000).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)
    reference = torch.distributions.Categorical(torch.tensor([0.25, 0, 0.75]))
    log_prob, entropy = choices.log_prob_and_entropy(action)
    torch.testing.assert_close(log_prob, reference.log_prob(action["a"]))
    torch.testing.assert_close(entropy[0], reference.entropy(), atol=1e-5, rtol=0)


def test_a_continuous_head_is_a_diagonal_gaussian():
    mean, log_std = torch.tensor([[1.0, -2.0]]), torch.tensor([[0.5, -1.0]])
    choices = ActionDistribution(
        {"a": Head(2, continuous=True)}, {"a": torch.cat([mean, log_std], -1)}, {}
    )
    action = sampled(choices)
    reference = torch.distributions.Normal(mean, log_std.exp())
    expected = (reference.log_prob(action["a"]).sum(-1), reference.entropy().sum(-1))
    torch.testing.assert_close(choices.log_prob_and_entropy(action), expected)


def test_an_argument_counts_only_when_its_function_is_chosen():
    heads = {"function": Head(2), "where": Head(8, argument_of="function", used_by=(1,))}
    choices = ActionDistribution(
        heads, {"function": torch.zeros(2, 2), "where": torch.zeros(2, 8)}, {}
    )
    action = {"function": torch.tensor([0, 1]), "where": torch.tensor([3, 3])}
    log_prob, entropy = choices.log_prob_and_entropy(action)
    for values in (entropy, -log_prob):
        assert values.tolist() == pytest.approx(np.log([2, 16]))


def test_dueling_values_subtract_the_mean_of_legal_advantages_only():
    choices = one_head(torch.tensor([[1.0, 100.0, 3.0]]), torch.tensor([[True, False, True]]))
    assert choices.q_value(choices.greedy(), torch.tensor([10.0])).item() == 11
