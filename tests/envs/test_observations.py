"""An algorithm is given the observations and the state that the environment gave."""

import dataclasses
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import stored
from support.agents import brief, configure, learn, score, started
from support.givers import evaluation, rollouts, settings

from rlplat.envs.source import probe
from rlplat.errors import Refusal, RunFailed
from rlplat.results.export import export
from rlplat.results.policy import Saved, open_saved
from rlplat.runs import preflight

QUICKLY = ["agent.lr=1e-2", "agent.num_envs=8", "agent.batch_size=64", "eval.episodes=20"]
OVERSEEN = "env.wrappers=[{_target_:support.givers.Overseen}]"
AS_LISTS = "env.wrappers=[{_target_:gymnasium.wrappers.vector.DictInfoToList}]"


def last_observations(seen, key="obs"):
    return torch.cat([x.obs[key][1:][x.terminated & x.valid] for x in seen])


def first_episode(rollout):
    """The rows of the first environment's first episode, with that of its last observation."""
    start = int(rollout.first[:, 0, 0].nonzero()[0])
    return slice(start, start + 4), 0


def leavers(*overrides, agent="ppo", **kwargs):
    return configure(agent, "crowd", "env.id=support.leavers", *brief(agent), *overrides, **kwargs)


def test_the_batch_holds_the_last_observation_of_an_episode_that_terminated():
    (rollout,) = rollouts(settings("Count"), 1)
    assert rollout.obs["obs"][first_episode(rollout)].ravel().tolist() == [1, 2, 3, 4]
    assert rollout.valid[first_episode(rollout)].ravel().tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("overrides", "kwargs", "expected"),
    [
        ([], {}, {1, 5}),
        ([], {"turns": True}, {8}),
        (["env.adapter=support.leavers.InTurns"], {}, {1, 5}),
    ],
)
def test_so_it_does_for_each_of_several_agents(overrides, kwargs, expected):
    last = last_observations(rollouts(leavers(*overrides, **kwargs), 60))
    assert set(last.ravel().tolist()) == expected


def test_the_last_observation_of_a_board_game_has_its_last_move():
    cfg = configure("ppo", "openspiel", "env.game=tic_tac_toe", *brief("ppo"))
    (rollout,) = rollouts(cfg, 1)
    boards, ended = rollout.obs["obs"], rollout.terminated
    empty_before, empty_after = (x[ended][:, 0].sum((1, 2)) for x in (boards[:-1], boards[1:]))
    assert len(empty_after) > 4
    assert set((empty_before - empty_after).tolist()) == {1, 2}
    assert (boards[1:][ended].sum((1, 2, 3)) == 9).all()


def test_a_last_observation_is_found_in_infos_that_a_wrapper_has_made_a_list():
    cfg = settings("Count", AS_LISTS, env="vector", vector_kwargs={"autoreset_mode": "SameStep"})
    assert set(last_observations(rollouts(cfg, 1)).ravel().tolist()) == {4}


@pytest.mark.parametrize(("env", "last"), [("gym", None), ("gym", np.nan), ("vector", np.nan)])
def test_a_placeholder_for_a_last_observation_is_zeros_and_costs_no_step(env, last):
    (rollout,) = rollouts(settings("Count", env=env, last=last), 1)
    assert rollout.obs["obs"][first_episode(rollout)].ravel().tolist() == [1, 2, 3, 0]
    assert rollout.valid[first_episode(rollout)].sum() == 3


def test_a_vector_environment_that_resets_otherwise_than_assumed_is_named():
    with pytest.raises((Refusal, RunFailed), match="does not seem to reset on the step after"):
        rollouts(settings("Unnamed", env="vector"), 1)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_signal_that_float32_would_round_away_is_learnt_once_normalised(dtype):
    clock = {"base": 1_700_000_000, "gap": 8, "dtype": dtype}
    with started(settings("Reading", *QUICKLY, "agent.normalise_obs=true", **clock)) as module:
        learn(module, 500)
        assert score(module) == 1
    if dtype == "float64":
        export(Saved(module.cfg, module.source.spec, module.loss), Path("policy.onnx"))
        times = {"obs/obs": 1_700_000_000 + np.array([[0.0], [8.0]])}
        assert onnxruntime.InferenceSession("policy.onnx").run(None, times)[0].tolist() == [0, 1]


def test_small_codes_in_a_box_of_bytes_are_learnt_with_default_settings():
    cfg = settings("Codes", "agent.num_envs=8", "agent.batch_size=64", "eval.episodes=40")
    assert evaluation(cfg, steps=500)["return_mean"] == 1


def test_minigrids_codes_are_not_divided_as_pixels_are_but_a_stored_runs_stay_so():
    source = probe(configure("ppo", "Cue", "env.id=minigrid:MiniGrid-Empty-5x5-v0").env)
    assert source.spec.obs["image"].scale == 1
    pixels = "env.wrappers=[{_target_:minigrid.wrappers.RGBImgPartialObsWrapper,tile_size:4}]"
    drawn = probe(configure("ppo", "Cue", f"env.id={source.cfg.id}", pixels).env)
    assert drawn.spec.obs["image"].scale == 1 / 255
    then = source.spec.obs | {"image": dataclasses.replace(source.spec.obs["image"], scale=1 / 255)}
    source.require_same_as(dataclasses.replace(source.spec, obs=then))
    assert source.spec.obs == then


def test_a_warm_start_keeps_the_scale_that_its_weights_were_trained_with():
    stored.lay_out(stored.STORAGE / "format_2", "/tmp/format_2")
    cfg = open_saved("minigrid").cfg
    assert preflight.check(cfg, Path.cwd()).source.spec.obs["obs"].scale == 1
    cfg.init_from = "minigrid"
    assert preflight.check(cfg, Path.cwd()).source.spec.obs["obs"].scale == 1 / 255


@pytest.mark.parametrize("name", ["Count", "CountWithState"])
def test_a_wrappers_state_is_used(name):
    (rollout,) = rollouts(settings(name, OVERSEEN, agent="mappo"), 1)
    assert rollout.state[first_episode(rollout)].tolist() == [[1, 7], [2, 7], [3, 7], [4, 7]]


def test_a_state_that_float32_would_round_away_stays_exact_until_it_is_normalised():
    timed = ["env.wrappers=[{_target_:support.givers.Timed}]", "agent.normalise_obs=true"]
    (rollout,) = rollouts(settings("Count", *timed, agent="mappo"), 1)
    assert (rollout.state[first_episode(rollout)].double() - 1.7e9).tolist() == [[1], [2], [3], [4]]


def test_so_is_a_pettingzoo_wrappers_around_a_game_whose_state_is_data():
    cfg = leavers("env.wrappers=[{_target_:support.leavers.Overseen}]", agent="mappo")
    (rollout,) = rollouts(cfg, 1)
    assert rollout.state[first_episode(rollout)].tolist() == [[0, 7], [1, 7], [2, 7], [3, 7]]


def test_a_state_inside_a_vector_environment_is_refused_by_an_agent_that_would_use_it():
    assert evaluation(settings("CountWithState", env="vector"))["return_mean"] == 3
    with pytest.raises(Refusal, match=r"env=vector cannot read"):
        evaluation(settings("CountWithState", env="vector", agent="mappo"))


@pytest.mark.parametrize(("name", "state"), [("Count", None), ("CountWithState", [[-1]])])
def test_a_stored_run_keeps_the_state_that_it_was_trained_with(name, state):
    source = probe(settings(name, OVERSEEN).env)
    assert source.spec.state_size == 2
    source.require_same_as(probe(settings(name).env).spec)
    envs = source.open_here("train", 0, 1)
    envs.receive()
    np.testing.assert_equal(envs.buffer.get("state"), state)


@pytest.mark.parametrize(
    ("by", "env", "kwargs", "fix"),
    [
        ("NormalizeObservation", "gym", {}, "normalise_obs"),
        ("NormalizeReward", "gym", {}, "normalise_rewards"),
        ("Centred", "gym", {}, "normalise_obs"),
        ("NormalizeObservation", "vector", {}, "normalise_obs"),
        ("NormalizeReward", "vector", {"vectorization_mode": "async"}, "normalise_rewards"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused_wherever_it_is(by, env, kwargs, fix):
    with pytest.raises(Refusal, match=f"(?s)keeps running statistics.*agent.{fix}=true"):
        preflight.check(settings("normalised", env=env, by=by, **kwargs), Path.cwd())


@pytest.mark.parametrize("by", ["frozen", "recorded"])
def test_statistics_that_are_fixed_or_change_nothing_are_allowed(by):
    assert evaluation(settings("normalised", by=by))["return_mean"] == 3


def test_a_stored_run_with_such_a_wrapper_still_opens_and_is_told(messages):
    cfg = settings("normalised", by="NormalizeObservation")
    source = preflight.check(cfg, Path.cwd(), resuming=True).source
    source.require_spaces_of(source.spec)
    assert messages.text.count("NormalizeObservation keeps running statistics") == 1
