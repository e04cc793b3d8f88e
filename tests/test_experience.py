"""Each way of acting or of simulating works with workers, an exact resume and export."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support.cases import slow_except
from support.commands import same_weights, short_run

import rlplat
from rlplat.algorithms.base import Observation
from rlplat.envs.tensor_codec import TensorCodec
from rlplat.results.export import export
from rlplat.results.policy import open_saved

MEMORY = ["agent.recurrent=true", "agent.network.core_size=8"]
TRANSFORMER = [*MEMORY, "agent.network.core=transformer", "agent.network.context=3"]
ROVER = ["env.id=rover:Rover", "env.keep_info=[effort]", "agent.critic_only=[wind]"]
CLOCKS = ["env.id=support.tensors:TensorClocks-v0", "agent.critic_only=[critic]"]
CASES = {
    "transformer": ("ppo", "Counter", TRANSFORMER),
    "own core": ("dqn", "Counter", [*MEMORY, "agent.network.core={_target_:traces.Traces}"]),
    "recurrent sac": ("sac", "Recall", [*MEMORY, "agent.sequence_length=4"]),
    "td3 transformer": ("td3", "tensor", [*TRANSFORMER, "agent.sequence_length=4", *ROVER]),
    "beta": ("ppo", "tensor", ["env.id=Pendulum-v1", "agent.loss=beta.BetaPpo"]),
    "vector of tensors": ("ppo", "vector", [*CLOCKS, "env.keep_info=[push]"]),
    "vmas": ("mappo", "vmas", ["env.max_steps=7"]),
}


@pytest.mark.parametrize("case", slow_except(CASES, "transformer"))
def test_it_runs_in_workers_resumes_exactly_and_is_exported(case, mlflow, messages):
    shutil.copytree(Path(__file__).parents[1] / "examples", ".", dirs_exist_ok=True)
    agent, task, settings = CASES[case]
    settings = [*settings, "agent.network.hidden=[8]", "agent.lr_decay_steps=0", "eval.episodes=1"]
    # A vector environment is seeded as a whole, so its results depend on the number of workers.
    workers = f"hardware.num_workers={int(task == 'vector')}"
    whole = rlplat.train(
        short_run(agent, task, *settings, workers, "total_steps=120", folder="whole")
    )
    rlplat.train(short_run(agent, task, *settings, "hardware.num_workers=1", "total_steps=60"))
    resumed = rlplat.resume("run", ["total_steps=120"])
    assert same_weights("run", "whole") and resumed["eval"] == whole["eval"] and whole["updates"]
    assert "cannot be restored" not in messages.text and "changes nothing" not in messages.text

    saved = open_saved("run")
    ports = export(saved, Path("policy.onnx"))["inputs"]
    assert not {"obs/wind", "obs/critic"} & ports.keys()
    session, rng = onnxruntime.InferenceSession("policy.onnx"), np.random.default_rng(0)
    codec, size = TensorCodec(saved.spec), saved.algorithm.network.state_size
    state = {"state": np.zeros((3, size), np.float32)} if size else {}
    memory = torch.zeros(3, size) if size else None
    for _ in range(4):
        given = {x: rng.random((3, *y["shape"][1:])).astype(y["dtype"]) for x, y in ports.items()}
        obs = {
            k: codec.encode(k, torch.tensor(given[f"obs/{k}"]))
            for k in saved.algorithm.network.spec.obs
        }
        with torch.no_grad():
            action, memory, *_ = saved.algorithm.act(Observation(obs, {}, memory, {}), True, None)
        found, *after = session.run(None, given | state)
        np.testing.assert_allclose(found, codec.decode("action", action["action"]), atol=1e-4)
        state = dict(zip(state, after, strict=True))
