"""Every mask that an environment gives is applied or observed, or the environment is refused."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import learn, score, started
from support.givers import evaluation, rollouts, settings

import rlplat
from rlplat.envs.source import probe
from rlplat.errors import Refusal
from rlplat.results.policy import Policy, Saved

AS_LISTS = "env.wrappers=[{_target_:gymnasium.wrappers.vector.DictInfoToList}]"
STACKED = "env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:3}]"


def keys_in_a_vector(*overrides, mode="NextStep", **kwargs):
    vector = {"autoreset_mode": mode}
    return settings("Keys", *overrides, env="vector", vector_kwargs=vector, **kwargs)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_of_environments_obeys_each_ones_action_masks(mode):
    assert evaluation(keys_in_a_vector(mode=mode), steps=32)["return_mean"] == 6


def test_so_does_one_whose_environments_are_in_other_processes():
    cfg = keys_in_a_vector("eval.episodes=2", vectorization_mode="async")
    assert evaluation(cfg)["return_mean"] == 6


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_mask_is_found_in_infos_that_a_wrapper_has_made_a_list(mode):
    assert evaluation(keys_in_a_vector(AS_LISTS, mode=mode, by="info"))["return_mean"] == 6


def test_a_vectors_masks_may_be_lists():
    assert evaluation(keys_in_a_vector(by="list"))["return_mean"] == 6


def test_a_stored_vector_run_that_learnt_without_masks_still_plays():
    source = probe(keys_in_a_vector().env)
    assert source.spec.heads["action"].masked
    heads = {"action": dataclasses.replace(source.spec.heads["action"], masked=False)}
    native = source.spec.native | {"masked": False}
    source.require_same_as(dataclasses.replace(source.spec, heads=heads, native=native))
    envs = source.open_here("eval", 0, 2)
    envs.receive()
    assert envs.buffer["valid"].all()
    assert "mask/action" not in envs.buffer


def test_the_newest_of_stacked_masks_is_used():
    with started(settings("Keys", STACKED, by="obs")) as module:
        learn(module, 32)
        assert score(module) == 6
        policy = Policy(Saved(module.cfg, module.source.spec, module.loss))
    assert policy.act({"seen": np.zeros((3, 1)), "action_mask": np.eye(5)[[0, 1, 3]]}) == 3


def test_a_mask_beside_a_box_action_is_an_observation():
    (rollout,) = rollouts(settings("Throttle"), 1)
    assert rollout.obs["action_mask"][rollout.alive][0].tolist() == [0, 1]
    assert not rollout.mask


def test_a_stored_run_that_never_saw_that_mask_keeps_its_inputs():
    source = probe(settings("Throttle").env)
    assert list(source.spec.obs) == ["action_mask", "seen"]
    source.require_same_as(dataclasses.replace(source.spec, obs={"seen": source.spec.obs["seen"]}))
    envs = source.open_here("eval", 0, 1)
    envs.receive()
    assert [name for name in envs.buffer if name.startswith("obs/")] == ["obs/seen"]


def test_a_mask_in_info_beside_a_box_action_is_refused():
    with pytest.raises(Refusal, match="no mask can be applied to a Box action"):
        evaluation(settings("Throttle", by="info"))


def test_a_wrapper_that_flattens_the_mask_away_is_refused():
    cfg = settings(
        "Keys", "env.wrappers=[{_target_:gymnasium.wrappers.FlattenObservation}]", by="obs"
    )
    with pytest.raises(Refusal, match="FlattenObservation joins"), started(cfg):
        pass


class _InInfo(gymnasium.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], {"action_masks": np.ones(2, bool)}


class _AsAttribute(gymnasium.Wrapper):
    action_masks = (True, False)


class _Nested(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        inner = spaces.Dict(action_mask=spaces.MultiBinary(2))
        self.observation_space = spaces.Dict(seen=env.observation_space, extra=inner)

    def observation(self, obs):
        return {"seen": obs, "extra": {"action_mask": np.int8([1, 0])}}


@pytest.mark.parametrize("wrapper", [_InInfo, _AsAttribute, _Nested])
def test_a_mask_in_a_place_that_is_not_read_is_refused(wrapper):
    with pytest.raises(Refusal, match="where no mask is read"):
        rlplat.train(
            ["agent=ppo", "total_steps=8"], env=lambda: wrapper(gymnasium.make("CartPole-v1"))
        )
