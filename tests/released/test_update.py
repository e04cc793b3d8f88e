import copy
import itertools

import pytest
import torch
from support.agents import configure, rollout, started

from rlplat.learning.learner import Learner
from rlplat.tally import Tally

LR, DECAY_STEPS, FINAL_FRACTION = 0.01, 400, 0.1
STEPS = range(0, 700, 100)
GAMMA, LAMBDA, CLIP, VALUE_COEF, ENTROPY_COEF = 0.9, 0.8, 0.1, 0.3, 0.05


def updated_both_ways(agent, max_norm, eps):
    """Our loss and PyTorch's after the same updates, and the gradient's norm in each update."""
    settings = [f"agent.lr={LR}", f"agent.lr_decay_steps={DECAY_STEPS}", f"agent.adam_eps={eps}"]
    settings += [f"agent.lr_final_fraction={FINAL_FRACTION}", f"agent.max_grad_norm={max_norm}"]
    cfg = configure(agent, "crowd", *settings, "agent.num_envs=2", "agent.reward_scale=0.01")
    with started(cfg) as module:
        batches = [rollout(module, length) for length in range(2, 2 + len(STEPS))]
        ours, theirs = copy.deepcopy(module.loss), copy.deepcopy(module.loss)
    optimiser, norms = Learner(ours, cfg, Tally()), []
    parameters = [weights for weights in theirs.parameters() if weights.requires_grad]
    adam = torch.optim.Adam(parameters, eps=eps)
    for step, batch in zip(STEPS, batches, strict=True):
        adam.param_groups[0]["lr"] = LR * (1 - (1 - FINAL_FRACTION) * min(step / DECAY_STEPS, 1))
        adam.zero_grad()
        total = theirs(batch).total
        total.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(parameters, max_norm).item())
        adam.step()
        assert optimiser.update(batch, step).total.item() == pytest.approx(total.item(), rel=1e-3)
    return ours, theirs, norms


@pytest.mark.parametrize("agent", ["ppo", "qmix"])
def test_updates_are_adams_under_a_decaying_learning_rate(agent):
    ours, theirs, norms = updated_both_ways(agent, max_norm=1e9, eps=1e-3)
    assert 0 < min(norms) <= max(norms) < 1e9
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-5)


def test_gradients_are_clipped_by_their_joint_norm_and_only_above_the_limit():
    # With so large an epsilon, Adam no longer hides the gradient's scale.
    ours, theirs, norms = updated_both_ways("ppo", max_norm=4, eps=1.0)
    assert min(norms) < 4 < max(norms)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-6)


def slow_advantages(batch, values):
    """GAE by its definition: a discounted sum of TD errors, to the end of one agent's life."""
    advantages = {}
    for start, b, n in batch.valid.nonzero().tolist():
        total = 0.0
        for t in range(start, len(batch.valid)):
            later = 0.0 if batch.terminated[t, b, n] else values[t + 1, b, n]
            error = batch.reward[t, b, n] + GAMMA * later - values[t, b, n]
            total += (GAMMA * LAMBDA) ** (t - start) * error
            if batch.terminated[t, b, n] or batch.truncated[t, b, n]:
                break
        advantages[start, b, n] = total
    return advantages


def logits_and_values(loss, batch):
    return loss.network(batch).scores["action"], loss.evaluate(batch)[2]


def slow_objective(loss, old_loss, batch):
    """PPO's terms, one living agent's step at a time, and each step's ratio and advantage."""
    logits, values = logits_and_values(loss, batch)
    with torch.no_grad():
        old_logits, old_values = logits_and_values(old_loss, batch)
    advantages = slow_advantages(batch, old_values)
    spread, mean = torch.std_mean(torch.stack(list(advantages.values())), correction=0)
    terms, cases = dict.fromkeys(("policy", "value", "entropy"), 0.0), []
    for at, advantage in advantages.items():
        action, chances = batch.action["action"][at], logits[at].softmax(-1)
        ratio = chances[action] / old_logits[at].softmax(-1)[action]
        standard = (advantage - mean) / spread
        surrogate = min(ratio * standard, ratio.clamp(1 - CLIP, 1 + CLIP) * standard)
        terms["policy"] -= surrogate / len(advantages)
        terms["value"] += (values[at] - old_values[at] - advantage) ** 2 / len(advantages)
        terms["entropy"] -= (chances * chances.log()).sum() / len(advantages)
        cases.append((ratio.item(), standard.item()))
    return terms, cases


@pytest.mark.parametrize("critic", ["separate", "shared", "central"])
def test_ppos_objective_and_gradient_match_a_loop_over_the_living(critic):
    settings = [f"agent.gamma={GAMMA}", f"agent.gae_lambda={LAMBDA}", f"agent.clip={CLIP}"]
    settings += [f"agent.value_coef={VALUE_COEF}", f"agent.entropy_coef={ENTROPY_COEF}"]
    settings += [f"agent.critic={critic}", "agent.num_envs=3", "agent.reward_scale=0.01"]
    with started(configure("ppo", "crowd", *settings, with_state=True)) as module:
        old_loss, batch = module.loss, rollout(module, 17)
    assert batch.terminated.any() and batch.truncated.any() and not batch.alive.all()
    batch.extra = old_loss.prepare(batch)
    loss, noise = copy.deepcopy(old_loss), torch.Generator().manual_seed(0)
    for weights in loss.parameters():
        weights.data += 0.1 * torch.randn(weights.shape, generator=noise)

    result, (terms, cases) = loss(batch), slow_objective(loss, old_loss, batch)
    outside = {(ratio > 1, advantage > 0) for ratio, advantage in cases if abs(ratio - 1) > CLIP}
    assert outside == set(itertools.product((False, True), repeat=2))
    total = terms["policy"] + VALUE_COEF * terms["value"] - ENTROPY_COEF * terms["entropy"]
    torch.testing.assert_close({name: result.metrics[name] for name in terms}, terms)
    torch.testing.assert_close(result.total, total)
    ours, theirs = (torch.autograd.grad(x, list(loss.parameters())) for x in (result.total, total))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
