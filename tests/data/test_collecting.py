import numpy as np
import pytest
from support.agents import brief, configure, learn, started

from rlplat.algorithms.async_q import AsyncQConfig, final_epsilon
from rlplat.experience.evaluation.play import evaluate


def evaluation(agent, name, *overrides, **kwargs):
    with started(configure(agent, name, *overrides, **kwargs)) as module:
        return evaluate(module.cfg, module.source, module.loss, last=True)


def test_no_two_seeds_copies_or_episodes_share_a_start():
    starts = []
    for seed in (0, 1):
        with started(configure("dqn", "Counter", f"seed={seed}", "agent.num_envs=4")) as module:
            learn(module, 60)
            rows = module.replay.arrays
            starts += rows["obs/obs"][rows["first"]][:, 1].tolist()
    assert len(set(starts)) == len(starts) == 40


@pytest.mark.slow
def test_four_actors_share_no_stream():
    cfg = configure("impala", "Counter", "hardware.num_workers=4", "agent.unroll_length=64")
    with started(cfg) as module:
        module.pool.gather()
        slots = module._slots
        starts = np.concatenate([rows["obs/obs"][rows["first"]][:, 1] for rows in slots])
        assert len(set(starts)) == len(starts)
        assert len({rows["action/action"].tobytes() for rows in slots}) == 4


def test_workers_change_no_result():
    weights = []
    for workers in (0, 3):
        settings = [*brief("vdn"), "agent.num_envs=4", f"hardware.num_workers={workers}"]
        with started(configure("vdn", "crowd", *settings)) as module:
            learn(module, 200)
            weights.append(module.optimiser.weights)
    assert weights[0].equal(weights[1])


def test_short_episodes_are_not_over_counted():
    means = [
        evaluation("ppo", "Counter", f"seed={seed}", lengths=[1, 100])["length_mean"]
        for seed in range(8)
    ]
    assert 35 < np.mean(means) < 65


def test_each_reward_counts_once_when_agents_come_and_go():
    result = evaluation("vdn", "crowd")
    assert result["team_return_mean"] == 2 * 1 + 3 * 10 + 6 * 100
    assert result["return_mean"] == pytest.approx(632 / 3)
    assert result["length_mean"] == pytest.approx(11 / 3)
    assert evaluation("vdn", "crowd", "env.teams=alone")["team_return_mean"] == pytest.approx(
        632 / 3
    )


def test_a_step_is_one_step_of_a_copy_whatever_its_agents():
    with started(configure("iql", "crowd", "agent.num_envs=1")) as module:
        learn(module, 12)
    assert (module.tally.steps, module.tally.agent_steps, module.tally.episodes) == (12, 22, 2)


def test_an_endless_evaluation_episode_is_cut_with_a_warning(messages):
    result = evaluation("ppo", "Counter", "eval.max_steps=7", "eval.episodes=12", lengths=[999])
    assert (result["episodes"], result["length_mean"]) == (12, 7)
    assert "12 evaluation episodes were cut" in messages.text


@pytest.mark.slow
def test_an_atari_game_is_cut_by_the_emulator_which_also_counts_its_idle_start():
    result = evaluation("ppo", "atari", "eval.max_steps=30", "eval.episodes=12")
    assert result["episodes"] == 12
    assert 20 < result["length_mean"] <= 30


def test_impala_measures_how_stale_its_actors_weights_are():
    with started(configure("impala", "Counter", "agent.batch_size=2")) as module:
        learn(module, 500)
    total, count = module.tally.sums["train/policy_lag"]
    assert total / count == 1.5  # Eight sequences make four updates, on one version.


def test_each_asynchronous_worker_explores_at_its_own_rate():
    agent = configure("async_q", "Cue").agent
    assert isinstance(agent, AsyncQConfig)
    assert [final_epsilon(agent, w, 3) for w in range(3)] == pytest.approx(
        [0.02, 0.0632, 0.2], 1e-2
    )
