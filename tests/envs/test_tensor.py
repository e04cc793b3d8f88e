"""Simulators in PyTorch: pure tasks, vector environments of tensors, and VMAS."""

import contextlib

import gymnasium
import numpy as np
import pytest
import torch
from support.agents import brief, configure, learn, resumes_exactly, started
from support.stand_in import stand_in
from support.waits import CUDA, waits_in_each

from rlplat.envs.source import probe
from rlplat.envs.tasks.classic_control import TASKS
from rlplat.envs.tensor import Random
from rlplat.errors import Refusal
from rlplat.experience.evaluation.play import evaluate
from rlplat.system.devices.arrays import to_numpy

MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"]
ROLLOUT = ["agent.num_envs=4", "agent.unroll_length=24", "agent.epochs=1", "agent.batch_size=96"]


def random_of(count, age=0):
    return Random(torch.arange(count), torch.full((count,), age))


@pytest.mark.parametrize("name", TASKS)
def test_a_task_makes_gymnasiums_steps(name):
    task, theirs, endings = TASKS[name](), gymnasium.make(name), 0
    assert (task.observation_space, task.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert task.max_steps == theirs.spec.max_episode_steps
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    for step in range(700):
        state = torch.tensor(np.array([theirs.unwrapped.state]), dtype=torch.float32)
        action = theirs.action_space.sample()
        if name in ("Acrobot-v1", "MountainCar-v0") and step % 10:  # Pump, to reach the goal.
            action = 2 * int(state[0, -1] > 0)
        state, reward, terminated, _ = task.step(state, torch.tensor(np.array([action])), None)
        obs, *expected, truncated, _ = theirs.step(action)
        np.testing.assert_allclose(task.observe(state)[0], obs, atol=2e-4)
        assert [reward.item(), terminated.item()] == pytest.approx(expected, abs=1e-4)
        endings += expected[1]
        if expected[1] or truncated:
            theirs.reset()
    assert endings or name == "Pendulum-v1"


@pytest.mark.parametrize("name", TASKS)
def test_a_task_starts_where_gymnasiums_does(name):
    theirs = gymnasium.make(name)
    expected = np.array([theirs.reset(seed=seed) and theirs.unwrapped.state for seed in range(500)])
    ours = TASKS[name]().reset(random_of(500)).numpy()
    for summary in (np.min, np.median, np.max):
        assert (
            abs(summary(ours, 0) - summary(expected, 0)) <= 0.1 * np.ptp(expected, axis=0)
        ).all()


def test_random_numbers_are_independent_over_seeds_steps_and_calls():
    first = random_of(20_000)
    columns = [first.normal(2), first.normal(1), random_of(20_000, 1).normal(1)]
    draws = torch.cat([*columns, columns[0][:, :1].roll(1, 0)], 1)
    torch.testing.assert_close(draws.T.cov(), torch.eye(5), atol=0.04, rtol=0)
    assert draws.mean().abs() < 0.02 and draws.isfinite().all()


def tensor_task(name, *overrides, agent="ppo", **kwargs):
    return configure(agent, "tensor", f"env.id={name}", *overrides, **kwargs)


def clocks(mode, *overrides, agent="ppo", **kwargs):
    named = ["env.id=support.tensors:TensorClocks-v0", "env.log_info={age:last}"]
    return configure(
        agent, "vector", *named, "env.keep_info=[age,push]", *overrides, mode=mode, **kwargs
    )


def rollouts_of(module, count, waits=None):
    """The rows of each, and how often it waited for the GPU."""
    found = []
    for _ in range(count):
        with waits_in_each([] if waits is None else waits, module.collector, "unroll") as calls:
            module.run_cycle()
        found.append(({name: x.copy() for name, x in to_numpy(module._rows).items()}, calls[0]))
    return found


def test_a_task_gives_the_same_rows_on_a_gpu_and_waits_once_a_rollout():
    with started(tensor_task("CartPole-v1", *ROLLOUT)) as module:
        expected, counts = rollouts_of(module, 2), module.tally.counts()
    with stand_in() as gpu, started(tensor_task("CartPole-v1", *ROLLOUT, CUDA)) as module:
        assert module.collector.envs.tensors["obs/obs"].is_cuda
        found = rollouts_of(module, 2, gpu.waits)
    assert module.tally.counts() == counts and counts["episodes"]
    assert [len(waits) for _, waits in found] == [1, 1], found[0][1]
    for name, values in found[0][0].items():
        np.testing.assert_allclose(values, expected[0][0][name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_vector_of_tensors_keeps_the_contract_in_every_mode(mode, on_gpu):
    cfg = clocks(mode, *ROLLOUT, *[CUDA] * on_gpu, device="cuda" if on_gpu else "cpu")
    with stand_in() if on_gpu else contextlib.nullcontext() as gpu, started(cfg) as module:
        found = rollouts_of(module, 3, gpu and gpu.waits)
        result = evaluate(cfg, module.source, module.loss)
    assert [len(waits) for _, waits in found[1:]] == [on_gpu] * 2, found[1][1]
    for rows, _ in found:
        (age, length), valid = np.moveaxis(rows["obs/clock"], -1, 0), rows["valid"][:-1]
        last = valid & (age + 1 == length)[:-1]
        assert valid.mean() > 0.5
        assert (np.diff(age, axis=0)[valid] == 1).all()
        assert np.array_equal(rows["truncated"][:-1], last & (length[:-1] % 2 == 1))
        assert np.array_equal(rows["terminated"][:-1], last & (length[:-1] % 2 == 0))
        assert np.array_equal(rows["first"], rows["valid"] & (age == 0))
        assert np.array_equal(rows["info/age"][:-1][valid], age[:-1][valid] + 1)
        pushed = 2 * rows["action/action"][:-1][valid].clip(-1, 1)
        np.testing.assert_allclose(rows["info/push"][:-1][valid], pushed, atol=1e-6)
    assert all(x.total_reward == x.length == x.info[0][1] for x in module.tally.finished)
    assert result["return_mean"] == result["length_mean"] == result["info"]["age"]


@pytest.mark.parametrize(
    "case",
    [
        lambda: tensor_task("Pendulum-v1", *brief("sac"), CUDA, agent="sac"),
        lambda: clocks("SAME_STEP", *brief("ppo"), "agent.unroll_length=4", CUDA, device="cuda"),
    ],
    ids=["task", "vector"],
)
def test_a_simulator_on_a_gpu_resumes_exactly(case, messages):
    with stand_in():
        assert resumes_exactly(case(), 24)
    assert "cannot be restored" not in messages.text


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_a_nan_on_a_gpu_is_dropped_and_reported_as_on_the_host(fault):
    found = []
    for device in ("cpu", "cuda"):
        cfg = tensor_task(
            "support.tensors:Fuse", *ROLLOUT, f"hardware.device={device}", fault=fault
        )
        with stand_in() as gpu, started(cfg) as module:
            ((rows, _),) = rollouts_of(module, 1, gpu.waits)
        assert all(np.isfinite(x).all() for x in rows.values())
        assert not np.isfinite(*module.tally.events[0].evidence["after"].values()).all()
        found.append(([(x.kind, x.streak) for x in module.tally.events], rows["valid"].tolist()))
    assert found[0] == found[1] and found[0][0][0][0] == fault


def test_an_unknown_task_is_refused_with_the_nearest_name():
    with pytest.raises(Refusal, match="CartPole-v1"):
        probe(tensor_task("Cartpole").env)


def test_a_task_is_drawn():
    with contextlib.closing(probe(tensor_task("Pendulum-v1").env).open_here("video", 0, 1)) as envs:
        envs.receive()
        assert len(np.unique(envs.render())) > 2


def test_vmas_plays_the_episodes_of_the_library_itself():
    import vmas

    cfg = configure("mappo", "vmas", "env.max_steps=3", "env.keep_info=[pos_rew]")
    theirs = vmas.make_env("balance", 1, max_steps=3, terminated_truncated=True)
    game = probe(cfg.env).make("train", 2, 0)
    theirs.seed(7)
    expected, ours = (
        theirs.reset_at(0),
        game.reset(torch.tensor([False, True]), torch.tensor([0, 7])),
    )
    for _ in range(3):
        torch.testing.assert_close(ours.obs[1], torch.cat(expected))
        actions = torch.rand(2, 3, 2) * 2 - 1
        expected, rewards, _, cut, infos = theirs.step(list(actions[1:].unbind(1)))
        ours = game.step(torch.tensor([True, True]), actions)
        torch.testing.assert_close(ours.reward[1], torch.cat(rewards), atol=1e-4, rtol=0)
        torch.testing.assert_close(
            ours.info["pos_rew"][1, :1], infos[0]["pos_rew"], atol=1e-4, rtol=0
        )
    assert ours.truncated[1] and cut
    assert len(np.unique(game.render())) > 2


@pytest.mark.parametrize(
    ("overrides", "kwargs", "words"),
    [
        (["env.scenario=balanse"], {}, "balance"),
        ([], {"agents": 4}, "env.kwargs"),
        (["env.scenario=simple_speaker_listener"], {}, "differ"),
    ],
)
def test_vmas_refuses_what_it_cannot_honour(overrides, kwargs, words):
    with pytest.raises(Refusal, match=words):
        probe(configure("mappo", "vmas", *overrides, **kwargs).env)


def test_vmas_takes_discrete_actions():
    cfg = configure("qmix", "vmas", *brief("qmix"), "env.continuous_actions=false")
    with started(cfg) as module:
        learn(module, 40)
    assert module.tally.updates and module.spec.heads["action"].size == 9
