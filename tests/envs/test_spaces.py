import numpy as np
import pytest
from gymnasium import spaces
from support.agents import configure
from support.tasks import CHOICE, VECTOR

from rlplat.envs.game import codec_for
from rlplat.envs.source import probe
from rlplat.envs.spaces import describe_spaces
from rlplat.errors import Refusal
from rlplat.spec import allocate


def encoded(seen, obs, done=CHOICE, mask=None):
    spec = describe_spaces({0: (seen, done)}, masked=mask is not None)
    view, codec = allocate(spec.view_layout() | spec.step_layout()), codec_for(spec)
    codec.encode([0], {0: obs}, {0: {"action_mask": mask}}, view)
    return view, codec


def test_the_start_of_a_discrete_space_is_honoured():
    view, codec = encoded(spaces.Discrete(4, start=-2), -1, spaces.Discrete(3, start=5))
    assert view["obs/obs"].item() == 1
    assert codec.decode([0], view) == {0: 5}


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 84, 84), (3, 20, 30), (6, 5, 5)])
def test_channels_first_and_last_give_the_same_input(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    first, last = (
        encoded(spaces.Box(0, 255, x.shape, np.uint8), x)[0]["obs/obs"]
        for x in (image, np.moveaxis(image, 0, -1))
    )
    assert first.dtype == np.uint8
    assert np.array_equal(first[0], image)
    assert np.array_equal(last[0], image)


@pytest.mark.parametrize("mask", [[1, 0, 0, 0, 1], ([1, 0], [0, 0, 1])])
def test_a_mask_of_several_heads_may_be_flat_or_nested(mask):
    view, _ = encoded(VECTOR, np.zeros(3), spaces.MultiDiscrete([2, 3]), mask)
    assert view["mask/action.0"].tolist() == [[True, False]]
    assert view["mask/action.1"].tolist() == [[False, False, True]]


def test_text_is_left_out_with_a_notice(messages):
    spec = probe(configure("ppo", "Noise", kind="nested").env).spec
    assert "words" not in spec.obs
    assert "words is text, and is left out" in messages.text


@pytest.mark.parametrize(
    ("name", "overrides", "kwargs", "message"),
    [
        ("Noise", [], {"kind": "graph"}, "Graph space, which no agent can handle"),
        ("Liar", [], {}, r"has shape \(5,\), not \(84, 84\)"),
        ("Cue", [], {"colour": 1}, "unexpected keyword argument 'colour'"),
        ("Cue", ["env.id=CartPol-v1"], {}, "Did you mean CartPole-v1"),
        ("Cue", ["env.id=nowhere:Cue-v0"], {}, "nowhere, which cannot be imported"),
        ("crowd", ["env.id=pettingzoo.classic"], {}, "has no parallel_env"),
        ("atari", ["env.game=pongg"], {}, "Did you mean pong"),
        ("lbf", ["env.id=Foraging-8x8"], {}, "lbforaging has no task"),
    ],
)
def test_an_environment_that_cannot_work_is_refused(name, overrides, kwargs, message):
    with pytest.raises(Refusal, match=message):
        probe(configure("ppo", name, *overrides, **kwargs).env)
