import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from support.agents import brief, configure, started
from support.stand_in import CUDA, stand_in

from rlplat.experience.batches import Groups
from rlplat.experience.replay import Replay
from rlplat.learning.groups import views_of
from rlplat.modules.on_policy import OnPolicyModule
from rlplat.networks.normaliser import Normaliser
from rlplat.networks.recurrent import Recurrent, start_a_storage
from rlplat.runs import preflight
from rlplat.spec import EnvSpec, Field, Head
from rlplat.system.devices.tf32 import tf32
from rlplat.system.devices.transfers import CPU, fetched, host_copy, sent_home, to_device


@pytest.fixture
def gpu():
    with stand_in() as gpu:
        yield gpu


def test_the_stand_in_refuses_what_cuda_does(gpu):
    values = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="two devices"):
        values + torch.ones(3)
    with pytest.raises(TypeError, match="to numpy"):
        values.numpy()
    assert (values * torch.tensor(2.0)).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "waits",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1, 2]),
        lambda x: torch.ones(2).to(x.device, non_blocking=True),
    ],
)
def test_the_stand_in_sees_a_wait(gpu, waits):
    waits(torch.ones(3, device="cuda") + 1)
    assert len(gpu.waits) == 1


def test_what_is_sent_home_arrives_with_the_next_wait(gpu):
    values = to_device(np.float32([1, 2]), CUDA)
    early = sent_home(values)
    assert early.isnan().all() and not gpu.waits
    copies = fetched([values + 1, values > 1])
    assert [x.tolist() for x in (early, *copies)] == [[1, 2], [2, 3], [False, True]]
    assert len(gpu.waits) == 1


def test_a_mirror_serves_every_view_until_the_tensor_changes(gpu):
    array = np.arange(24).reshape(2, 3, 4)
    tensor = to_device(array[:, ::-1].copy()[:, 1:], CUDA, mirrored=True)
    views = [tensor, tensor[1:], tensor[:, :, 2], tensor.flatten(1), tensor.mT, tensor.detach()]
    mirrored = [host_copy(view) for view in views]
    assert not gpu.waits
    assert all(map(torch.equal, mirrored, [view.cpu() for view in views]))
    tensor[0, 0] = -1
    assert all(torch.equal(host_copy(view), view.cpu()) for view in views)


def test_a_normaliser_skips_rows_that_are_not_finite_without_a_wait(gpu):
    here, there = Normaliser((2,)), Normaliser((2,)).to(CUDA)
    gpu.waits.clear()
    for rows in ([[np.nan, 1], [0, 0]], [[1, 2], [3, 6]], [[np.inf, 0]], [[0, 1]]):
        for normaliser in (here, there):
            normaliser.update(to_device(np.float32(rows), normaliser.mean.device))
    assert not gpu.waits and here.count == 3
    torch.testing.assert_close(there.cpu().state_dict(), here.state_dict())


def assert_same_rows(one, other):
    assert one.keys() == other.keys()
    for name, pair in {name: (one[name], other[name]) for name in one}.items():
        assert np.array_equal(*(x.cpu() if torch.is_tensor(x) else x for x in pair)), name


def test_replay_on_the_gpu_reads_and_saves_what_it_would_in_ram(gpu):
    obs = {"frames": Field((3, 2, 2), "uint8", stacked=True), "wide": Field((2,), "uint16")}
    spec = EnvSpec(("a", "b"), obs, {"move": Head(3, masked=True)}, ((0, 1),), "", state_size=2)
    rng = np.random.default_rng(0)
    layout = spec.view_layout(2) | spec.step_layout(2) | {"hidden": ((2, 2, 4), "float32")}

    def replay_on(device):
        return Replay(spec, 16, 2, device, row=layout, on_device=True)

    replays = [replay_on(device) for device in (CPU, CUDA)]

    def append(count):
        for _ in range(count):
            row = {n: rng.integers(0, 3, shape).astype(t) for n, (shape, t) in layout.items()}
            for replay in replays:
                replay.append(row)

    append(11)
    then, plans = copy.deepcopy(replays[0].arrays), [replay.plan() for replay in replays]
    append(3)  # These replace rows that the plans have yet to write.
    where = np.arange(8, 11)[:, None] + np.arange(3), np.array([0, 1, 1]), Groups([(0,), (1,)])
    batches = [replay.read(*where, np.array([1, 0, 1])) for replay in replays]
    assert not gpu.waits and batches[1]["obs/frames"].is_cuda
    assert_same_rows(*batches)

    for replay, plan, other in zip(replays, plans, (CUDA, CPU), strict=True):
        replay.write(plan, Path("replay"))
        loaded = replay_on(other)
        assert not len(loaded.load(Path("replay"), plan.state))
        assert_same_rows(loaded.arrays, then)

    Path("replay", plan.chunks[0][2]).unlink()
    damaged = [replay_on(device) for device in (CPU, CUDA)]
    assert all(len(replay.load(Path("replay"), plan.state)) for replay in damaged)
    assert_same_rows(*(replay.arrays for replay in damaged))


def starts_a_storage(core):
    """What cuDNN asks of weights that it is not to copy."""
    weights = list(core.rnn.parameters())
    whole = weights[0].detach().new_empty(0).set_(weights[0].untyped_storage())
    joined = torch.cat([x.flatten() for x in weights])
    return torch.equal(whole[: len(joined)], joined)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_weights_start_a_storage_and_stay_in_the_flat_buffer(kind):
    core = Recurrent(3, configure("ppo", "Cue", f"agent.network.core={kind}").agent.network)
    weights = list(core.parameters())
    flat = torch.randn(64 + sum(x.numel() for x in weights))
    for weight, view in zip(weights, views_of(flat[64:], weights), strict=True):
        weight.data = view
    assert not starts_a_storage(core)
    start_a_storage(weights)
    flat += 1
    assert starts_a_storage(core)
    assert torch.equal(torch.cat([x.flatten() for x in weights]), flat[64:])


def test_recurrent_weights_are_flat_after_a_copy_and_a_load(gpu):
    settings = [*brief("vdn"), "agent.recurrent=true", "hardware.device=cuda"]
    with started(configure("vdn", "crowd", *settings)) as module:
        module.loss.load_state_dict(copy.deepcopy(module.loss.state_dict()))
        while not module.tally.updates:
            module.run_cycle()
        assert starts_a_storage(module.loss.network.core)
        assert starts_a_storage(module.loss.target.core)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_run_on_a_gpu_sets_tf32_for_as_long_as_it_lasts(gpu, allowed):
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    before = switches()
    with started(configure("ppo", "Cue", "hardware.device=cuda", f"hardware.tf32={allowed}")):
        assert switches() == (allowed, allowed)
    assert switches() == before


def test_the_gpus_generator_follows_the_seed_and_then_is_the_callers_again(gpu):
    cfg, drawn = configure("ppo", "Cue", "hardware.device=cuda"), []
    source = preflight.check(cfg, Path.cwd()).source
    for cfg.seed in (1, 1, 2):
        torch.rand(1, device=CUDA)
        callers, module = gpu.generator.get_state(), OnPolicyModule(cfg, source)
        with module.resources:
            module.begin(None, Path.cwd())
            drawn.append(torch.rand(1, device=CUDA).item())
        assert torch.equal(gpu.generator.get_state(), callers)
    assert drawn[0] == drawn[1] != drawn[2]


def test_a_callers_own_choice_of_tf32_comes_back():
    with tf32(False):
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        with tf32(False):
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
