"""Storing an observation, a mask or an action never changes what it means."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from support.agents import brief, configure, learn, score, started
from support.awkward import Signal, named

from rlplat.envs.game import codec_for
from rlplat.envs.source import probe
from rlplat.envs.spaces import describe_spaces, with_state
from rlplat.errors import Refusal, RunFailed
from rlplat.learning.policies import build_algorithm
from rlplat.networks.encoders import as_input
from rlplat.networks.team_state import TeamState
from rlplat.results.export import export
from rlplat.results.policy import Policy, Saved
from rlplat.spec import EnvSpec, allocate

THREE = spaces.Discrete(3)
UNEVEN = Signal("uneven").observation_space
OPEN = spaces.Box(
    np.float32([5, -np.inf, -9, -np.inf, 2]), np.float32([np.inf, -3, np.inf, np.inf, 6])
)


def described(seen=THREE, done=THREE, masked=False):
    return describe_spaces({"agent": (seen, done)}, masked=masked)


def encode(seen, obs, mask=None):
    spec = described(seen, masked=mask is not None)
    view = allocate(spec.view_layout())
    codec_for(spec).encode(["agent"], {"agent": obs}, {"agent": {"action_mask": mask}}, view)
    return view


def action_for(spec, output):
    view = allocate(spec.step_layout())
    view["action/action"][:] = output
    return codec_for(spec).decode(["agent"], view)["agent"].tolist()


def as_first_released(spec):
    saved = spec.to_dict()
    del saved["state_scale"], saved["obs"]["obs"]["sizes"]
    saved["native"]["action"][0].pop("open", None)
    return EnvSpec.from_dict(saved)


@pytest.mark.parametrize(
    ("seen", "obs", "message"),
    [
        (spaces.Box(0, 1, (2,), np.int32), [1, 0.25], "obs has float64 .* int32 .* such as 0.25"),
        (spaces.Box(0, 9, (1,), np.uint8), [300], "uint8 cannot hold, such as 300"),
        (spaces.Box(0, 1, (1,), bool), [2], "bool cannot hold"),
        (THREE, 1.5, "such as 1.5"),
        (THREE, 3, "is 3, which is outside"),
        (THREE, -1, "is -1, which is outside"),
        (UNEVEN, [1, 2, 0], "outside its space"),
        (UNEVEN, [0, 0, 0], "outside its space"),
        (spaces.Dict(fuel=THREE), {}, "the observation fuel is missing"),
    ],
)
def test_an_observation_that_its_space_cannot_hold_is_refused(seen, obs, message):
    with pytest.raises(ValueError, match=message):
        encode(seen, obs)


def test_whole_numbers_of_another_type_are_taken():
    assert encode(spaces.Box(0, 9, (2,), np.uint8), [2.0, 9.0])["obs/obs"].tolist() == [[2, 9]]
    assert encode(UNEVEN, [3.0, 1.0, -2.0])["obs/obs"].tolist() == [[2, 1, 0]]


def test_fractions_are_refused_when_they_come_after_the_probe():
    cfg = configure("dqn", "Cue", named("Signal"), *brief("dqn"), kind="fractions", since=30)
    with started(cfg) as module:
        learn(module, 40)
        with pytest.raises((ValueError, RunFailed), match=r"observation obs .* such as 0.5"):
            learn(module, 100)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([0, -np.inf, 0], "added to logits"),
        ([1, np.nan, 0], "holds nan"),
        ([0, 1, 2], "lists the legal options"),
        ({0: True, 1: False, 2: True}, "is a dict"),
        (["no", "yes", "no"], "not an array of numbers"),
        ([], "0 entries, for 3 options"),
    ],
)
def test_a_mask_that_is_not_flags_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        encode(THREE, 0, mask)


@pytest.mark.parametrize("mask", [[True, False, True], [1, 0, 1], [1.0, 0.0, 1.0], [4, 0, 2]])
def test_a_mask_may_be_of_any_kind_of_number(mask):
    assert encode(THREE, 0, mask)["mask/action"].tolist() == [[True, False, True]]


def test_a_policy_starts_inside_a_bound_on_one_side():
    spec = described(done=OPEN)
    assert action_for(spec, 0) == [6, -4, 0, 0, 4]
    assert action_for(spec, 2) == [8, -3, 2, 2, 6]


def test_an_integer_box_without_bounds_is_in_plain_units():
    assert action_for(described(done=spaces.Box(-np.inf, np.inf, (1,), np.int64)), 2.2) == [2]


def test_ppo_learns_an_action_with_a_bound_on_one_side():
    settings = [named("Reach"), *brief("ppo"), "agent.lr=3e-3", "eval.episodes=1"]
    with started(configure("ppo", "Cue", *settings, low=5, best=7.5)) as module:
        learn(module, 500)
        assert score(module) > -0.5


def test_a_huge_bound_gets_a_notice(messages):
    with started(configure("ppo", "Cue", named("Reach"), low=-50, high=50)):
        assert "np.inf" not in messages.text
    with started(configure("ppo", "Cue", named("Reach"), low=-1e6, high=1e6)):
        assert "runs from -1e+06 to 1e+06" in messages.text


def test_each_entry_of_a_multidiscrete_has_only_its_own_inputs():
    assert described(spaces.MultiDiscrete([2] * 100 + [2000])).obs["obs"].width == 2200
    inputs = as_input(described(UNEVEN).obs["obs"], torch.tensor([[2, 0, 6]]))
    assert inputs.tolist() == [[0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1]]


@pytest.mark.parametrize("size", [10**9, 10**12])
def test_countless_categories_are_refused_by_name(size):
    cfg = configure("ppo", "Cue", named("Signal"), kind="countless", size=size)
    with pytest.raises(Refusal, match=f"observation obs .* {size:,} "), started(cfg):
        pass


def test_onnx_agrees_on_uneven_categories_and_open_bounds(tmp_path):
    cfg, spec = configure("ppo", "Cue"), described(UNEVEN, OPEN)
    saved = Saved(cfg, spec, build_algorithm(spec, cfg.agent))
    saved.algorithm.network.heads[0].linear.weight.data *= 100
    export(saved, tmp_path / "policy.onnx")
    obs = np.array([[1, 0, -2], [3, 1, 4], [2, 1, 0]])
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs/obs": obs})
    expected = [Policy(saved, greedy=True).act(row) for row in obs]
    np.testing.assert_allclose(actions, expected, atol=1e-4)
    assert len(np.unique(actions[:, 3])) == 3


def test_uneven_categories_are_one_hot_end_to_end():
    field = described(UNEVEN).obs["obs"]
    lit = as_input(field, torch.tensor([[2, 0, 6]]))[0].nonzero()[:, 0]
    assert lit.tolist() == [2, field.sizes[0], sum(field.sizes[:2]) + 6]


def test_stored_weights_keep_the_encoding_that_they_were_trained_with():
    now = dataclasses.replace(described(UNEVEN, OPEN), state_size=2, state_scale=1 / 255)
    then = as_first_released(now)
    assert then.obs["obs"].width == 21
    assert action_for(then, 2) == [5, -3, 2, 2, 6]
    assert now.continuing(then) == then
    assert now.continuing(now) == now


def test_a_stored_run_goes_on_in_the_same_environment_and_in_no_other():
    source = probe(configure("ppo", "Cue", named("Signal"), kind="uneven").env)
    then = as_first_released(source.spec)
    source.require_same_as(then)
    assert source.spec == then
    with pytest.raises(Refusal, match="have changed"):
        source.require_same_as(described(spaces.MultiDiscrete([3, 2, 8])))


@pytest.mark.parametrize(
    ("space", "dtype", "expected"),
    [(spaces.Box(0, 255, (2,)), float, 1), (None, np.uint8, 1), (None, float, 255)],
)
def test_a_state_of_bytes_is_scaled_as_an_observation_is(space, dtype, expected):
    env = SimpleNamespace(state=lambda: np.full(2, 255, dtype), state_space=space)
    state = TeamState(with_state(described(), env), False)
    assert state(SimpleNamespace(state=torch.full((1, 1, 2), 255.0))).max() == expected
