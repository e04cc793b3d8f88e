import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.agents import brief, configure, learn, started
from support.cases import slow
from support.commands import Command, has_checkpoint, saved, short_run, summary

import rlplat
from rlplat.errors import RunFailed
from rlplat.learning.diagnosis import non_finite

ENCODERS = {"loss": "support.faults.BadLoss", "gradient": "support.faults.BadGradient"}


# Each agent meets one fault in its input and one in its update, and each family meets all four.
@pytest.mark.parametrize(
    ("agent", "fault"),
    [
        *product(["dqn", "qmix", "ppo", "impala", "a3c", "async_q"], ["observation", "gradient"]),
        *product(["qrdqn", "vdn", "iql", "mappo", "impala", "a3c", "async_q"], ["reward", "loss"]),
    ],
)
def test_nothing_that_is_not_finite_is_kept(agent, fault):
    settings = brief(agent)
    settings += ["agent.normalise_obs=true", "agent.normalise_rewards=true"] * ("ppo" in agent)
    if fault in ENCODERS:
        cfg = configure(agent, "Counter", *settings, f"agent.network.encoder={ENCODERS[fault]}")
    else:
        cfg = configure(agent, "Faulty", *settings, fault=fault, every=13)
    with started(cfg) as module:
        learn(module, 400)
        assert {event.kind for event in module.tally.events} == {fault}
        assert module.tally.updates > 0
        assert not list(non_finite([module.state_dict(), module.optimiser.state]))
        stored = module.replay.arrays.values() if hasattr(module, "replay") else ()
        assert all(np.isfinite(array).all() for array in stored)


@pytest.mark.parametrize(
    ("agent", "fault", "workers", "origin"),
    [
        ("dqn", "gradient", 0, "the gradient of network.encoder"),
        slow("a3c", "loss", 2, "the output of network.encoder.spoiler"),
        ("vdn", "observation", 1, "obs/obs"),
    ],
)
def test_an_event_is_counted_tagged_reported_and_can_be_replayed(
    agent, fault, workers, origin, mlflow
):
    settings = ["total_steps=600", f"hardware.num_workers={workers}", "health.nan_reports=2"]
    if fault in ENCODERS:
        settings = short_run(
            agent, "Counter", *settings, f"agent.network.encoder={ENCODERS[fault]}"
        )
    else:
        settings = short_run(agent, "Faulty", *settings, fault=fault, every=50)
    result = rlplat.train(settings)
    (run,) = mlflow.search_runs(["1"], "tags.nan_events = 'true'")
    assert result["status"] == "finished"
    assert run.data.metrics["health/nan_events"] == result["nan_events"] > 2
    assert len(mlflow.list_artifacts(run.info.run_id, "nan_events")) == 4
    report = json.loads(Path("run/nan_events/1.json").read_text())
    assert report["step"] > 0
    assert (report["worker"] is not None) == bool(workers)
    assert report["origin"].startswith(origin)
    assert rlplat.replay_nan("run/nan_events/1.ckpt").origin == report["origin"]
    assert not list(non_finite([saved()["state_dict"], saved()["learners"]]))


@pytest.mark.parametrize("agent", ["dqn", "ppo", "impala", "async_q"])
def test_persistent_nans_fail_the_run_and_leave_a_good_checkpoint(agent, mlflow):
    settings = [
        "agent.network.encoder=support.faults.BadOnCue",
        "total_steps=1e9",
        "checkpoint.every=64",
    ]
    run = Command("train", *short_run(agent, "Counter", *settings))
    run.until(has_checkpoint())
    Path("spoil").touch()
    assert "25 times in a row" in run.wait(1)
    assert summary()["status"] == "failed"
    assert saved()["counts"]["nan_events"] < 10
    assert not list(non_finite([saved()["state_dict"], saved()["learners"]]))


def test_an_environment_that_only_gives_nans_fails_the_run(mlflow):
    with pytest.raises(RunFailed, match="Mend the environment"):
        rlplat.train(short_run("ppo", "Faulty", "total_steps=1e9", fault="reward", after=40))
    assert summary()["steps"] == saved()["counts"]["steps"] == 80
