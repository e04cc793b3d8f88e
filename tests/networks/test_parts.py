import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.agents import configure

from rlplat.envs.adapters.nmmo.codec import describe
from rlplat.networks.dense import LargeLinear
from rlplat.networks.encoders import LARGE_IMAGE_LAYERS, Convolutions
from rlplat.networks.mixers import MonotonicMixer
from rlplat.networks.normaliser import Normaliser
from rlplat.networks.symmetric import SymmetricEncoder
from rlplat.spec import Field


@pytest.mark.parametrize("count", [1, 5, 140])
def test_the_quick_convolution_equals_the_plain_one(count):
    part = Convolutions(Field((4, 44, 40), "uint8", "image", 1 / 255), LARGE_IMAGE_LAYERS["nature"])
    images = torch.randint(256, (count, 4, 44, 40), dtype=torch.uint8)
    with torch.no_grad():
        plain = part.layers(images / 255).permute(0, 2, 3, 1).flatten(1)
        torch.testing.assert_close(part(images)[0], plain, atol=1e-5, rtol=0)


def test_the_large_linear_layer_has_the_plain_ones_outputs_and_gradients():
    layer, inputs = LargeLinear(30, 20), torch.randn(7, 30, requires_grad=True)
    quick, plain = layer(inputs), torch.nn.Linear.forward(layer, inputs)
    wanted = [inputs, *layer.parameters()]
    gradients = [torch.autograd.grad(x.square().sum(), wanted) for x in (quick, plain)]
    torch.testing.assert_close((quick, gradients[0]), (plain, gradients[1]))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_a_normaliser_has_the_moments_of_all_that_it_has_seen(sizes):
    rows, normaliser = 5 + 3 * torch.randn(sum(sizes), 2, dtype=torch.float64), Normaliser((2,))
    for some in rows.split(sizes):
        normaliser.update(some)
        normaliser.update(some * torch.nan)
    expected = torch.var_mean(rows, 0, correction=0)
    torch.testing.assert_close((normaliser.variance, normaliser.mean), expected)


def test_qmix_never_falls_as_a_member_rises_and_ignores_the_absent():
    values, present = torch.randn(50, 3, requires_grad=True), torch.rand(50, 3) < 0.7
    MonotonicMixer(3, 4, 8)(values, present, torch.randn(50, 4)).sum().backward()
    assert (values.grad[present] > 0).all()
    assert not values.grad[~present].any()


@pytest.mark.parametrize("turn", [lambda x: x.flip(-1), lambda x: x.rot90(1, (-2, -1))])
def test_turning_the_world_only_reorders_symmetric_features(turn):
    cfg = configure("vdn", "nmmo")
    spec = describe(cfg.env)
    encoder = SymmetricEncoder(spec, cfg.agent.network)
    obs = {key: torch.rand(3, *field.shape) < 0.3 for key, field in spec.obs.items()}
    turned = {key: turn(x) if x.ndim == 4 else x for key, x in obs.items()}
    before, after = (encoder(x)[0].unflatten(1, (-1, 8)) for x in (obs, turned))
    assert not torch.allclose(before, after)
    torch.testing.assert_close(before.sort().values, after.sort().values)
