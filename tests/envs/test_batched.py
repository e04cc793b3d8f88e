import numpy as np
import pytest
from support.agents import brief, configure, learn, resumes_exactly, score, started

from rlplat.errors import Refusal
from rlplat.experience.evaluation.play import evaluate

MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"]


def clocks(agent, mode, *overrides, **kwargs):
    named = ["env.id=support.vectors:Clocks-v0", "env.log_info={age:last}"]
    overrides = [*named, *brief(agent), "agent.num_envs=4", *overrides]
    return configure(agent, "vector", *overrides, mode=mode, **kwargs)


@pytest.mark.parametrize(("mode", "workers"), [*((mode, 0) for mode in MODES), ("SAME_STEP", 2)])
def test_rows_keep_the_contract_in_every_autoreset_mode(mode, workers):
    cfg = clocks("dqn", mode, f"hardware.num_workers={workers}", "agent.buffer_size=4000")
    with started(cfg) as module:
        learn(module, 600)
    rows = {
        name: x[: module.replay.count, :, 0]
        for name, x in module.replay.arrays.items()
        if x.ndim > 2
    }
    (age, length), valid = np.moveaxis(rows["obs/clock"], -1, 0), rows["valid"][:-1]
    last = valid & (age + 1 == length)[:-1]
    assert valid.sum() > 500
    assert (np.diff(age, axis=0)[valid] == 1).all()  # so a last observation is the true one
    assert np.array_equal(rows["truncated"][:-1], last & (length[:-1] % 2 == 1))
    assert np.array_equal(rows["terminated"][:-1], last & (length[:-1] % 2 == 0))
    assert np.array_equal(rows["valid"][1:][valid], ~last[valid])  # no gap within an episode
    assert np.array_equal(rows["first"], rows["valid"] & (age == 0))
    assert all(x.total_reward == x.length == x.info[0][1] for x in module.tally.finished)


@pytest.mark.parametrize("mode", MODES)
def test_an_evaluation_cuts_an_episode_that_the_simulator_would_not_end(mode):
    with started(
        clocks("ppo", mode, "eval.max_steps=9", "eval.episodes=30", endless=True)
    ) as module:
        result = evaluate(module.cfg, module.source, module.loss)
    assert result["episodes"] == 30
    assert result["return_mean"] == result["length_mean"] == result["info"]["age"] < 9


@pytest.mark.parametrize(
    ("agent", "mode"), [("ppo", "SAME_STEP"), ("iql", "DISABLED"), ("dqn", "NEXT_STEP")]
)
def test_a_vector_environment_resumes_to_the_same_bits(agent, mode):
    assert resumes_exactly(clocks(agent, mode), 150)


def test_actors_collect_from_a_simulator_that_resets_in_the_same_step():
    with started(clocks("impala", "SAME_STEP")) as module:
        learn(module, 200)
    assert module.tally.updates > 5


def test_envpool_resumes_and_obeys_a_cut():
    cfg = configure("ppo", "envpool", "env.id=CartPole-v1", *brief("ppo"), "eval.max_steps=9")
    assert resumes_exactly(cfg, 150)
    cfg.eval.episodes = 40
    with started(cfg) as module:
        assert 8 <= score(module) <= 9
    cfg.env.wrappers = [{"_target_": "gymnasium.wrappers.ClipAction"}]
    with pytest.raises(Refusal, match="has no environment for"), started(cfg):
        pass


@pytest.mark.slow
def test_smax_has_masks_a_state_a_win_rate_and_pictures():
    cfg = configure(
        "qmix", "smax", *brief("qmix"), "eval.episodes=2", "env.log_info={enemies_alive:last}"
    )
    assert resumes_exactly(cfg, 70)
    pictures = []
    with started(cfg) as module:
        learn(module, 100)
        result = evaluate(cfg, module.source, module.loss, lambda x: pictures.append(x.render()))
    rows, valid = module.replay.arrays, module.replay.arrays["valid"]
    legal = np.take_along_axis(rows["mask/action"], rows["action/action"][..., None], -1)[..., 0]
    assert legal[valid].all()
    assert not rows["mask/action"][valid].all()
    assert rows["state"][valid.any(-1)].any(-1).all()
    assert (result["win_rate"], result["info"]["enemies_alive"] > 0) == (0, True)
    assert not np.array_equal(pictures[0], pictures[-1])


@pytest.mark.parametrize("mode", MODES)
def test_rows_that_nobody_plays_are_given_legal_actions(mode):
    named = ["env.id=support.vectors:Strict-v0", "eval.episodes=25", "eval.max_steps=7"]
    with started(configure("ppo", "vector", *named, *brief("ppo"), mode=mode)) as module:
        learn(module, 100)
        assert 1 < score(module) < 7
