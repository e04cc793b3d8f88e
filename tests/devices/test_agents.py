"""Every agent on the stand-in GPU, which raises where devices mix, and records each wait."""

import contextlib
import dataclasses

import pytest
import torch
from support.agents import AGENTS, CONTINUOUS_ONLY, brief, configure, learn, score, started
from support.commands import same_weights, saved, short_run
from support.stand_in import stand_in

import rlplat
from rlplat.errors import Refusal

CUDA = "hardware.device=cuda"
SMALL = ["agent.network.hidden=[32]", "agent.normalise_obs=true", "eval.episodes=1"]
SMALL += ["hardware.precision=32"]
RECURRENT = ["agent.recurrent=true", "agent.network.core_size=8"]
ROLLOUTS = ["agent.unroll_length=8", "agent.batch_size=24"]
CASES = [
    ("dqn", "beacon", ["agent.prioritised=true", "agent.network.hidden=[4]"], {}),
    ("qrdqn", "crowd", ["agent.quantiles=4", "hardware.replay=host"], {}),
    ("iql", "crowd", [*RECURRENT, "agent.burn_in=1", "agent.policies=by_agent"], {}),
    ("vdn", "crowd", [*RECURRENT, "agent.replay=episodes"], {}),
    ("qmix", "crowd", [], {"with_state": True}),
    ("sac", "Noise", [], {"kind": "steering"}),
    ("td3", "Aim", [], {}),
    ("ppo", "Noise", ["agent.normalise_rewards=true", *ROLLOUTS], {"kind": "nested"}),
    ("ppo", "duel", ["opponent=pool", "opponent.size=2", *ROLLOUTS], {}),
    (
        "mappo",
        "crowd",
        [*RECURRENT, "agent.normalise_values=true", *ROLLOUTS, "agent.sequence_length=3"],
        {},
    ),
    ("impala", "crowd", ["agent.batch_size=4"], {}),
]
STEPS = 44


@contextlib.contextmanager
def waits_in_each(gpu, owner, method):
    """The waits of each call. They are taken off the GPU's own list."""
    calls, original = [], getattr(owner, method)

    def counted(*arguments):
        before = len(gpu.waits)
        result = original(*arguments)
        calls.append(gpu.waits[before:])
        del gpu.waits[before:]
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, counted)
        yield calls


@pytest.mark.parametrize(
    ("agent", "task", "settings", "kwargs"), CASES, ids=[f"{x[0]}-{x[1]}" for x in CASES]
)
def test_an_agent_learns_as_on_the_cpu_with_one_wait_a_step_and_one_an_update(
    agent, task, settings, kwargs
):
    settings = [*brief(agent), *SMALL, *settings]
    if agent not in ("ppo", "mappo", "impala"):
        settings.append("agent.update_every=6")
    with started(configure(agent, task, *settings, **kwargs)) as module:
        learn(module, STEPS)
        expected = module.loss.state_dict(), module.tally.notices, score(module)

    with stand_in() as gpu, started(configure(agent, task, *settings, CUDA, **kwargs)) as module:
        # IMPALA's actors are on the CPU. They cost a wait for each unroll: that for their weights.
        acting = (module, "cycle") if agent == "impala" else (module.collector.actor, "act")
        gpu.waits.clear()
        with (
            waits_in_each(gpu, *acting) as steps,
            waits_in_each(gpu, module, "learn_from") as updates,
        ):
            learn(module, STEPS)
        assert not gpu.waits
        assert max(map(len, steps)) == 1, steps
        later = updates[agent == "td3" :]  # Its first reads whose turn it is, too.
        assert len(later) >= 2 and set(map(len, later)) == {1}, updates

        assert all(x.is_cuda for x in module.loss.parameters())
        weights = {name: x.cpu() for name, x in module.loss.state_dict().items()}
        torch.testing.assert_close(weights, expected[0], rtol=1e-4, atol=1e-5)
        assert (module.tally.notices, score(module)) == (expected[1], pytest.approx(expected[2]))


@pytest.mark.parametrize("agent", sorted({*AGENTS, *CONTINUOUS_ONLY} - {x[0] for x in CASES}))
def test_every_other_agent_is_kept_off_the_gpu(agent):
    with stand_in() as gpu:
        with (
            pytest.raises(Refusal, match="runs on the CPU"),
            started(configure(agent, "Cue", CUDA)),
        ):
            pass
        with started(configure(agent, "Cue", *brief(agent), "hardware.device=auto")) as module:
            learn(module, 1)
    assert module.tally.updates and not gpu.waits and not gpu.bytes_sent


def test_a_rollouts_observations_travel_once_however_many_its_epochs():
    settings = [*brief("ppo"), "agent.network.hidden=[4]", "agent.unroll_length=4", CUDA]
    with stand_in() as gpu, started(configure("ppo", "beacon", *settings)) as module:
        sent = []
        for module.agent.epochs in (1, 3):
            before = gpu.bytes_sent
            module.run_cycle()
            sent.append(gpu.bytes_sent - before)
    observations = sum(x.nbytes for name, x in module._rows.items() if name.startswith("obs/"))
    assert sent[0] > observations > 2 * (sent[1] - sent[0]) > 0


def test_a_nan_on_the_gpu_is_dropped_and_traced_with_the_gpus_generator():
    with stand_in() as gpu, started(configure("sac", "Aim", *brief("sac"), CUDA)) as module:
        update = module.optimiser.update
        module.optimiser.update = lambda batch, step: update(
            dataclasses.replace(batch, reward=batch.reward * torch.nan), step
        )
        drawn_from = gpu.generator.get_state()
        while not module.tally.events:
            module.run_cycle()
    (event,) = module.tally.events
    assert (event.origin, module.tally.updates) == ("the batch's reward", 0)
    assert torch.equal(event.evidence["cuda_rng"], drawn_from)


def test_a_run_resumes_exactly_on_the_gpu_and_goes_on_without_it(mlflow):
    settings = ["hardware.device=auto", "eval.episodes=1", "agent.update_every=10"]
    with stand_in():
        rlplat.train(short_run("sac", "Aim", *settings, "total_steps=60", folder="whole"))
        rlplat.train(short_run("sac", "Aim", *settings, "total_steps=40"))
        rlplat.resume("run", ["total_steps=60"])
    assert same_weights("whole", "run")
    hardware = saved()["config"]["hardware"]
    assert (hardware["device"], hardware["replay"], hardware["tf32"]) == ("cuda", "device", False)
    summary = rlplat.resume("run", ["total_steps=80", "hardware.device=cpu"])
    assert (summary["resumed_from_step"], summary["updates"]) == (60, 6)
