"""`agent.policies`: each team or agent has its own networks, spaces and metrics."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from support import duel
from support.agents import batches_of, brief, configure, learn, started
from support.cases import slow
from support.commands import saved, short_run

import rlplat
from rlplat.cli.main import main
from rlplat.envs.narrowing import narrowed
from rlplat.envs.spaces import describe_spaces
from rlplat.errors import Refusal
from rlplat.learning.policies import seats_of
from rlplat.results.policy import Policy, Saved

QUICK = ["agent.lr=1e-2", "agent.gamma=0.5", "agent.network.hidden=[16]", "eval.episodes=4"]
NAMES = {"by_team": ["red", "blue"], "by_agent": ["red_0", "red_1", "blue_0"]}


@pytest.mark.parametrize(
    ("agent", "policies"),
    [
        ("dqn", "by_team"),
        slow("qmix", "by_team"),
        ("mappo", "by_team"),
        ("impala", "by_team"),
        slow("vdn", "by_agent"),
        ("ppo", "by_agent"),
        ("mappo", "by_agent"),
    ],
)
def test_each_policy_learns_its_own_task_on_its_own_spaces(agent, policies):
    replay = ["agent.update_every=4", "agent.epsilon_steps=200"] * (agent in ("dqn", "qmix", "vdn"))
    cfg = configure(agent, "duel", *brief(agent), *QUICK, *replay, f"agent.policies={policies}")
    with started(cfg) as module:
        learn(module, 400)
        result, seats = module.evaluate(), seats_of(module.loss)
    assert result["teams"] == {"red": {"return_mean": 4}, "blue": {"return_mean": 4}}
    assert [seat.name for seat in seats] == NAMES[policies]
    weights = [x.data_ptr() for seat in seats for x in seat.algorithm.network.parameters()]
    assert len(set(weights)) == len(weights)
    if agent != "vdn":  # whose mixer joins all three, as they are one team by default
        assert [seat.algorithm.network.spec.heads["action"].size for seat in seats][-2:] == [3, 2]
        assert {f"loss/{name}/total" for name in NAMES[policies]} <= module.tally.sums.keys()
    policy, (obs, _) = Policy(Saved(cfg, module.spec, module.loss)), duel.Duel().reset(seed=1)
    best = {name: chances.argmax() for name, chances in policy.probabilities(obs).items()}
    assert policy.act(obs) == best == {name: duel.answer(name, cue) for name, cue in obs.items()}


def test_continuous_agents_have_a_policy_each_too():
    cfg = configure("sac", "archers", *brief("sac"), "agent.policies=by_agent")
    with started(cfg) as module:
        learn(module, 60)
    assert {"loss/one/actor", "loss/two/critic"} <= module.tally.sums.keys()


SPACES = [
    spaces.Discrete(3, start=1),
    spaces.MultiDiscrete([2, 3]),
    spaces.Dict(move=spaces.Box(-1, 1, (2,)), say=spaces.Tuple([spaces.MultiBinary(2)])),
]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("slot", range(len(SPACES)))
def test_a_narrowed_spec_is_the_one_that_its_agent_would_have_alone(slot, masked):
    everyone = {f"agent_{n}": (space, space) for n, space in enumerate(SPACES)}
    options = {"masked": masked, "multi_agent": True, "agent_id": True}
    alone = describe_spaces(dict([list(everyone.items())[slot]]), **options)
    assert narrowed(describe_spaces(everyone, **options), [slot])[0] == alone


@pytest.mark.slow
def test_a_run_is_exported_and_warm_started_policy_by_policy(mlflow, capsys):
    rlplat.train(short_run("ppo", "duel", *QUICK, "agent.policies=by_team"))
    assert main(["export", "run", "--out", "x.onnx", "--policy", "green"]) == 2
    assert main(["export", "run", "--out", "x.onnx"]) == 0
    assert sorted(x.name for x in Path().glob("*.onnx")) == ["x.blue.onnx", "x.red.onnx"]
    cues, policy = np.eye(2, dtype="f"), rlplat.load_policy("run")
    (actions,) = onnxruntime.InferenceSession("x.blue.onnx").run(None, {"obs/obs": cues})
    assert actions.tolist() == [policy.act({"blue_0": cue})["blue_0"] for cue in cues] == [1, 0]

    again = [*QUICK, "agent.policies=by_team", "init_from=run", "total_steps=1", "agent.lr=1e-9"]
    rlplat.train(short_run("ppo", "duel", *again, folder="again"))
    torch.testing.assert_close(saved("again")["state_dict"], saved()["state_dict"])
    with pytest.raises(Refusal, match="no one policy for all agents"):
        rlplat.train(short_run("ppo", "duel", "init_from=run", folder="shared"))


def test_a_policy_that_is_always_nan_stops_the_run_while_the_other_learns(mlflow):
    settings = [
        "agent.policies=by_team",
        "agent.loss=support.research.BlueNan",
        "health.max_nan_streak=3",
    ]
    with pytest.raises(rlplat.errors.RunFailed, match=r"3 times in a row.*of the policy blue"):
        rlplat.train(short_run("ppo", "duel", *settings))
    assert rlplat.replay_nan("run/nan_events/1.ckpt").origin == "loss/total"


@pytest.mark.parametrize(
    ("agent", "task", "message"),
    [
        ("a3c", "duel", "Try agent=impala"),
        ("ppo", "cartpole", "several agents"),
        ("dqn", "archers", "discrete"),
    ],
)
def test_what_cannot_have_several_policies_is_refused(agent, task, message):
    with (
        pytest.raises(Refusal, match=message),
        started(configure(agent, task, "agent.policies=by_team")),
    ):
        pass


@pytest.mark.parametrize(("shared", "groups"), [(False, [[0, 1], [2]]), (True, [[0, 1, 2]])])
def test_vdn_sums_small_groups_unless_the_reward_is_the_whole_teams(shared, groups):
    cfg = configure(
        "vdn", "duel", *brief("vdn"), "agent.group_size=2", f"env.shared_reward={shared}"
    )
    with started(cfg) as module, batches_of(module) as batches:
        learn(module, 100)
    ids = [(x.obs["agent_id"][0, ..., 0], x.valid[0]) for x in batches]
    found = {tuple(row[valid].tolist()) for x in ids for row, valid in zip(*x, strict=True)}
    assert sorted(map(list, found)) == groups
