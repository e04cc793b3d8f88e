"""Several losses, any optimiser, schedules and normalisers, for every agent."""

import copy

import pytest
import torch
from support.agents import (
    AGENTS,
    CONTINUOUS_ONLY,
    batches_of,
    brief,
    configure,
    learn,
    rollout,
    started,
)
from support.commands import same_weights, saved, short_run

import rlplat
from rlplat.errors import Refusal
from rlplat.learning.diagnosis import non_finite
from rlplat.learning.groups import trained
from rlplat.learning.learner import Learner
from rlplat.tally import Tally

OWN = "support.research"
ADAMW = {"_target_": "torch.optim.AdamW", "weight_decay": 0.1}
PLAIN = {"_target_": f"{OWN}.Plain", "width": 5, "dropout": 0.5}


def any_task(agent, *settings):
    name = "Aim" if agent in CONTINUOUS_ONLY else "Counter"
    return configure(agent, name, *brief(agent), *settings)


def test_each_loss_steps_its_own_weights_as_pytorch_would():
    cfg = any_task("ppo", f"agent.loss={OWN}.ProbedPpo", "agent.max_grad_norm=1e9")
    with started(cfg) as module:
        batch, ours = rollout(module, 8), copy.deepcopy(module.loss)
    theirs, learner = copy.deepcopy(ours), Learner(ours, cfg, Tally())
    groups = {
        name: [x for part in group.weights for x in trained(part)]
        for name, group in theirs.weight_groups().items()
    }
    adams = {name: torch.optim.Adam(x, cfg.agent.lr, eps=1e-5) for name, x in groups.items()}
    for _ in range(3):
        losses = theirs.named_losses(batch)
        losses["main"] = losses["main"].total
        gradients = {name: torch.autograd.grad(losses[name], x) for name, x in groups.items()}
        for name, weights in groups.items():
            for parameter, gradient in zip(weights, gradients[name], strict=True):
                parameter.grad = gradient
            adams[name].step()
        learner.update(batch, 0)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-5)


def test_a_nan_in_one_loss_drops_the_whole_update_and_replays_with_its_random_numbers(mlflow):
    cfg = any_task("ppo", f"agent.loss={OWN}.SpoiltProbe")
    with started(cfg) as module:
        batch = rollout(module, 8)
        for _ in range(20):
            before = module.optimiser.weights.clone()
            dropped = module.optimiser.update(batch, 0) is None
            assert torch.equal(before, module.optimiser.weights) == dropped
        assert 0 < module.tally.nan_events < 20
        assert not list(non_finite(module.optimiser.state_dict()))
    rlplat.train(short_run("ppo", "Counter", f"agent.loss={OWN}.SpoiltProbe"))
    for number in (1, 2, 3):
        assert rlplat.replay_nan(f"run/nan_events/{number}.ckpt").origin == "loss/probe"


def test_weights_that_no_loss_trains_are_refused():
    cfg = any_task("ppo", f"agent.loss={OWN}.Forgetful")
    with pytest.raises(Refusal, match=r"No loss of Forgetful trains probe\.weight"), started(cfg):
        pass


def test_a_loss_or_a_schedule_that_changes_nothing_is_named(mlflow, messages):
    with pytest.raises(Refusal, match="The loss probe depends on none"):
        rlplat.train(short_run("ppo", "Counter", f"agent.loss={OWN}.Detached"))
    schedules = "agent.schedules={clip:[[0,1]],lr:[[0,1e-3]]}"
    rlplat.train(short_run("ppo", "Counter", f"agent.loss={OWN}.Absent", schedules))
    assert "No loss has trained the group probe in" in messages.text
    assert "never read agent.clip" in messages.text
    assert "never read agent.lr" not in messages.text


def test_an_optimiser_that_an_algorithm_steps_by_itself_is_saved(mlflow):
    settings = ["ppo", "cartpole", f"agent.loss={OWN}.SteppingByItself"]
    result = rlplat.train(short_run(*settings, folder="whole"))
    rlplat.train(short_run(*settings, "total_steps=100"))
    rlplat.resume("run", ["total_steps=200"])
    assert same_weights("run", "whole")
    assert mlflow.get_run(result["mlflow_run_id"]).data.metrics["loss/plain_number"] == 0.25


@pytest.mark.parametrize("agent", [*AGENTS, *CONTINUOUS_ONLY])
def test_any_optimiser_encoder_and_normaliser_serve_any_agent(agent):
    cfg = any_task(agent, "agent.normalise_obs=true")
    cfg.agent.optimizer, cfg.agent.network.encoder = ADAMW, PLAIN
    with started(cfg) as module:
        learn(module, 300)
        for optimizer in module.optimiser.optimizers:
            assert type(optimizer) is torch.optim.AdamW
            assert optimizer.defaults["weight_decay"] == 0.1
            assert all(state["step"] > 0 for state in optimizer.state.values())
        network, batch = module.loss.network, rollout(module, 40)
        network.features(batch)
        assert network.encoder.seen.std(0).mean().item() == pytest.approx(1, abs=0.25)
        assert network.encoder.seen.mean().abs() < 0.3
        targets = [x for name, x in module.loss.named_children() if name.startswith("target")]
        assert network.training
        assert not any(layer.training for target in targets for layer in target.modules())


def test_a_configured_adam_is_the_default_one():
    weights = []
    for optimizer in (None, {"_target_": "torch.optim.Adam"}):
        cfg = any_task("dqn", "agent.lr_decay_steps=100")
        cfg.agent.optimizer = optimizer
        with started(cfg) as module:
            learn(module, 200)
            weights.append(module.optimiser.weights)
    torch.testing.assert_close(*weights)


@pytest.mark.slow
def test_hogwild_workers_share_every_optimiser_and_it_is_saved(mlflow):
    settings = [f"agent.loss={OWN}.ProbedA3c", "hardware.num_workers=2", "total_steps=400"]
    settings += ["agent.optimizer={_target_:torch.optim.RMSprop}"]
    result = rlplat.train(short_run("a3c", "Counter", *settings))
    for group in ("main", "probe"):
        state = saved()["learners"][""][f"group/{group}"]["state"][0]
        assert 0.8 * result["updates"] < state["step"] <= result["updates"]
        assert state["square_avg"].any()


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ({"_target_": "torch.optim.SGD", "lr": 0.5}, "Write agent.lr=0.5"),
        ({"_target_": "torch.optim.SGD", "momentun": 0.5}, "momentun"),
        ({"_target_": "torch.optim.Nothing"}, "agent.optimizer cannot be built"),
    ],
)
def test_a_bad_optimiser_is_refused(optimizer, message):
    cfg = any_task("ppo")
    cfg.agent.optimizer = optimizer
    with pytest.raises(Refusal, match=message), started(cfg):
        pass


def test_an_algorithms_own_exploration_collects_its_data():
    with started(any_task("dqn", f"agent.loss={OWN}.AlwaysLeft")) as module:
        learn(module, 100)
        assert not module.replay.arrays["action/action"].any()


@pytest.mark.parametrize("agent", [*AGENTS, *CONTINUOUS_ONLY])
def test_a_scheduled_rate_of_zero_stops_learning(agent):
    cfg = any_task(agent)
    rates = ["lr", "critic_lr", "alpha_lr"]
    cfg.agent.schedules = {x: [[99, 0.01], [100, 0]] for x in rates if hasattr(cfg.agent, x)}
    with started(cfg) as module:
        history = [module.optimiser.weights.clone()]
        for steps in (100, 200):
            learn(module, steps)
            history.append(module.optimiser.weights.clone())
    assert not torch.equal(history[0], history[1])
    assert torch.equal(history[1], history[2])


def test_schedules_are_logged_and_resumed_and_leave_the_saved_settings_alone(mlflow):
    lines = "epsilon:[[0,0.5],[200,0.1]],gamma:[[50,0.5],[150,0.9]]"
    own = f"max_grad_norm:{{_target_:{OWN}.halving,period:60}}"
    settings = ["dqn", "cartpole", f"+agent.schedules={{{lines},{own}}}", "agent.lr_decay_steps=0"]
    result = rlplat.train(short_run(*settings, folder="whole"))
    rlplat.train(short_run(*settings, "total_steps=100"))
    rlplat.resume("run", ["total_steps=200"])
    assert same_weights("run", "whole")
    assert saved()["config"]["agent"]["gamma"] == 0.995
    for entry in mlflow.get_metric_history(result["mlflow_run_id"], "schedule/gamma"):
        assert entry.value == pytest.approx(0.5 + 0.004 * min(max(entry.step - 50, 0), 100))
    last = mlflow.get_run(result["mlflow_run_id"]).data.metrics
    assert last["schedule/max_grad_norm"] == 0.125
    assert last["train/epsilon"] == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(
    ("schedules", "message"),
    [
        ({"clp": [[0, 1]]}, "Did you mean clip"),
        ({"num_envs": [[0, 1]]}, "cannot change during a run"),
        ({"reward_scale": [[0, 1]]}, "cannot change during a run"),
        ({"gamma": [[0, 0.9], [9, 1.5]]}, "gives 1.5 at step 9"),
        ({"lr": [[9, 1], [0, 1]]}, "rising steps"),
        ({"lr": 0.1}, "rising steps"),
    ],
)
def test_a_schedule_that_could_not_be_followed_is_refused(schedules, message):
    cfg = any_task("ppo")
    cfg.agent.schedules = schedules
    with pytest.raises(Refusal, match=message), started(cfg):
        pass


def test_beta_rises_to_one_and_weighs_samples_so():
    settings = ["agent.prioritised=true", "agent.priority_beta=0", "agent.priority_beta_steps=200"]
    with started(any_task("dqn", *settings)) as module, batches_of(module) as batches:
        learn(module, 300)
        module.sampler.follow(module.agent, 300)
        weight = module.sampler.draw(32)["extra/weight"][0, :, 0]
        priority = module.sampler._tree.leaves[module.sampler._drawn]
    assert weight == pytest.approx(priority.min() / priority, rel=1e-5)
    assert batches[1].extra["weight"].min() > batches[-1].extra["weight"].min()


def test_normalised_values_learn_returns_far_beyond_the_networks_scale():
    settings = ["agent.gamma=0.5", "agent.reward_scale=1000", "agent.normalise_values=true"]
    with started(configure("mappo", "Endless", *brief("mappo"), *settings)) as module:
        learn(module, 1500)
        scale, values = module.loss.value_targets, module.loss.evaluate(rollout(module, 3))[2]
    assert (values[1] / scale.precision + scale.mean).mean().item() == pytest.approx(2000, rel=0.03)
