"""Compiled updates against eager ones. The cases marked `compiler` take half a minute each."""

import pytest
from support.agents import AGENTS, CONTINUOUS_ONLY, brief, configure
from support.compiled import UPDATES, assert_agree, some_batches, train

SHORT = ["agent.recurrent=true", "agent.network.core_size=8", "agent.unroll_length=3"]
SETTINGS = {
    "dqn": ["agent.prioritised=true", "agent.n_step=3", "agent.double=true", "agent.dueling=true"],
    "vdn": [*SHORT, "agent.network.core=gru", "agent.burn_in=0", "agent.replay=sequences"],
    "qmix": ["agent.recurrent=false", "agent.replay=episodes"],
    "iql": ["agent.recurrent=false"],
    "ppo": ["agent.schedules={clip:[[0,0.2],[9,0.01]],lr:[[0,1e-3],[9,1e-4]]}"],
    "td3": ["agent.policy_delay=2"],
}


@pytest.mark.parametrize("agent", [*AGENTS, *CONTINUOUS_ONLY])
@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.compiler)])
def test_compiled_and_eager_updates_agree(agent, real, cache, request):
    graphs = None if real else request.getfixturevalue("graphs")
    task = "Aim" if agent in CONTINUOUS_ONLY else "crowd"
    small = ["agent.network.hidden=[16]", "agent.reward_scale=0.05", "agent.max_grad_norm=0.5"]
    cfg = configure(agent, task, *brief(agent), *small, *SETTINGS.get(agent, ()))
    loss, batches = some_batches(cfg)
    eager, compiled = (train(cfg, loss, batches, way) for way in (False, True))
    assert compiled.tally.updates == UPDATES
    assert len(graphs or list(cache.glob("*/*.so"))) == 1 + (agent == "td3")
    assert_agree(compiled, eager)
