import math

import pytest
import torch
from support.agents import AGENTS, CONTINUOUS_ONLY, brief, configure, learn, score, started
from support.commands import saved, short_run
from support.compiled import assert_agree, some_batches, train

import rlplat
from rlplat.errors import Refusal

pytestmark = pytest.mark.gpu
LOCK_FREE = ("a3c", "async_q")


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("precision", [32, "bf16"])
@pytest.mark.parametrize(
    ("name", "kwargs"), [("Noise", {"kind": "nested"}), ("crowd", {}), ("beacon", {})]
)
def test_an_agent_trains_on_the_gpu_or_is_kept_off_it(agent, precision, name, kwargs):
    settings = ["hardware.device=cuda", f"hardware.precision={precision}", "agent.recurrent=true"]
    cfg = configure(agent, name, *brief(agent), *settings, **kwargs)
    if agent in LOCK_FREE or (agent, name) == ("qrdqn", "beacon"):
        with pytest.raises(Refusal, match=r"runs on the CPU|has no quantiles"), started(cfg):
            pass
        return
    with started(cfg) as module:
        before = [weights.clone() for weights in module.loss.network.parameters()]
        learn(module, 200)
        pairs = zip(before, module.loss.network.parameters(), strict=True)
        assert all(now.is_cuda and not torch.equal(then, now) for then, now in pairs)
        assert module.tally.nan_events == 0
        assert math.isfinite(score(module))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_run_made_with_a_gpu_resumes_and_plays_on_the_cpu(agent, mlflow):
    rlplat.train(short_run(agent, "cartpole", "hardware.device=auto", "hardware.num_workers=2"))
    assert saved()["config"]["hardware"]["device"] == ("cpu" if agent in LOCK_FREE else "cuda")
    assert rlplat.resume("run", ["total_steps=900", "hardware.device=cpu"])["resumed_from_step"]
    assert rlplat.load_policy("run").act([0.0] * 4) in (0, 1)


@pytest.mark.parametrize("agent", CONTINUOUS_ONLY)
@pytest.mark.parametrize("precision", [32, "bf16"])
def test_every_group_of_weights_trains_on_the_gpu(agent, precision):
    settings = [
        "hardware.device=cuda",
        f"hardware.precision={precision}",
        "agent.normalise_obs=true",
    ]
    with started(configure(agent, "Noise", *brief(agent), *settings, kind="steering")) as module:
        learn(module, 200)
        assert module.tally.nan_events == 0
        for group in module.optimiser.groups.values():
            assert group.gradient.is_cuda and group.own.moments()["mean"].any()


@pytest.mark.parametrize("agent", [*(x for x in AGENTS if x not in LOCK_FREE), *CONTINUOUS_ONLY])
def test_a_cuda_graph_and_eager_updates_agree(agent):
    task = "Aim" if agent in CONTINUOUS_ONLY else "crowd"
    cfg = configure(agent, task, *brief(agent), "hardware.device=cuda", "agent.reward_scale=0.05")
    loss, batches = some_batches(cfg)
    assert_agree(train(cfg, loss, batches, True), train(cfg, loss, batches, False))
