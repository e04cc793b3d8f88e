"""Wrappers, values from `info`, curricula, another task for evaluation, and factories."""

import json

import numpy as np
import pytest
from support.agents import brief, configure, learn, started
from support.cases import slow
from support.commands import same_weights, short_run
from support.crowd import parallel_env
from support.vectors import Dial

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.storage import checkpoints
from rlplat.storage.folder import RunFolder

DIAL = "env.id=support.vectors:Dial-v0"
LENGTHS = "env.schedules.length=[[0,3],[200,9]]"


def dial(agent, *overrides):
    return configure(agent, "Cue", DIAL, *brief(agent), *overrides)


@pytest.mark.parametrize(
    ("preset", "wrappers", "key", "shape"),
    [
        (
            "cartpole",
            "{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:3},"
            "{_target_:gymnasium.wrappers.TimeLimit,_args_:[5]}",
            "obs",
            (12,),
        ),
        ("mpe", "{_target_:supersuit.frame_stack_v1,stack_size:2}", "obs", (36,)),
        ("mpe", "{_target_:pettingzoo.utils.AssertOutOfBoundsWrapper}", "obs", (18,)),
        ("minatar", "{_target_:gymnasium.wrappers.FlattenObservation}", "obs", (400,)),
    ],
)
def test_wrappers_of_each_library_go_around_an_environment(preset, wrappers, key, shape):
    with started(configure("ppo", preset, *brief("ppo"), f"env.wrappers=[{wrappers}]")) as module:
        learn(module, 30)
    assert module.spec.obs[key].shape == shape
    assert "TimeLimit" not in wrappers or {x.length for x in module.tally.finished} == {5}


@pytest.mark.parametrize(("how", "age"), [("last", 3), ("sum", 6), ("mean", 2), ("max", 3)])
def test_a_value_from_info_is_reduced_over_each_episode(how, age):
    cfg = dial("dqn", f"env.log_info.age={how}")
    cfg.env.log_info["more.odd"] = "sum"
    with started(cfg) as module:
        learn(module, 20)
        assert module.evaluate()["info"] == {"age": age, "more.odd": 2}
    assert {x.info for x in module.tally.finished} == {(("age", age), ("more.odd", 2))}


@pytest.mark.parametrize(("agent", "workers"), [slow("ppo", 1), ("impala", 0)])
def test_a_curriculum_reaches_every_environment(agent, workers):
    with started(dial(agent, LENGTHS, f"hardware.num_workers={workers}")) as module:
        learn(module, 260)
    lengths = [episode.length for episode in module.tally.finished]
    assert sorted(set(lengths)) == list(range(3, 10))


@pytest.mark.slow
def test_all_of_them_last_across_a_resume_and_give_way_to_eval(mlflow, capsys):
    settings = [DIAL, LENGTHS, "env.log_info.age=sum", "eval.env.kwargs.pay=-1", "eval.every=100"]
    settings += ["eval.metric=info/age", "total_steps=300"]
    whole = rlplat.train(short_run("ppo", "Cue", *settings, folder="whole"))
    rlplat.train(short_run("ppo", "Cue", *settings, "total_steps=100"))
    assert rlplat.resume("run", ["total_steps=300"])["eval"] == whole["eval"]
    assert same_weights("run", "whole")
    assert (whole["eval"]["return_mean"], whole["eval"]["info"]) == (-9, {"age": 45})
    assert checkpoints.read(RunFolder("whole").best)["eval"] == whole["eval"]  # not by return
    metrics = mlflow.get_run(whole["mlflow_run_id"]).data.metrics
    assert (metrics["eval/info/age"], metrics["schedule/env/length"]) == (45, 9)
    assert (metrics["train/info/age"], metrics["train/return"]) == (45, 9)

    rlplat.train(
        short_run("ppo", "Cue", DIAL, "total_steps=40", "eval.env.kwargs.pay=-1", folder="flat")
    )
    assert main(["compare", "whole", "flat", "--metric", "length"]) == 0
    assert "These scores do not compare" in capsys.readouterr().out

    def play(*arguments, status=0):
        capsys.readouterr()
        assert main(["eval", "run", "--json", *arguments]) == status
        said = capsys.readouterr()
        return said.err if status else json.loads(said.out)

    assert play() == whole["eval"]
    assert play("env.kwargs.length=4", "+env.kwargs.pay=2", "--record", "x.npz")["return_mean"] == 8
    data = np.load("x.npz")
    assert data["next_obs"][:, 0].tolist() == [3, 2, 1, 0] * 2
    assert play("eval.max_steps=5", "--record", "x.npz")["length_mean"] == 5
    assert np.load("x.npz")["truncated"].nonzero()[0].tolist() == [4, 9]
    assert play("env=gym", DIAL, "eval.metric=return")["return_mean"] == 3
    assert "observations" in play("env=cartpole", status=2)
    assert "env.* and eval.* only" in play("agent.lr=1", status=2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.schedules.lenght=[[0,1]]", "Did you mean length"),
        ("eval.metric=info/age", "env.log_info.age"),
        ("eval.metric=win_rate", "needs a game with a winner"),
        ("eval.metric=retrun", "Did you mean return"),
        ("eval.env.id=CartPole-v1", "observations of the environment to play"),
        ("eval.env.kwarg.pay=1", "no setting eval.env.kwarg"),
        ("env.log_info.more=last", "needs one number"),
        ("env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,steps:1}]", "cannot be built"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(override, message):
    with pytest.raises(Refusal, match=message), started(dial("ppo", override)):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(("factory", "workers"), [(lambda: Dial(length=7), 1), (parallel_env, 0)])
def test_a_function_may_make_the_environment_and_a_resume_asks_for_it(factory, workers, mlflow):
    settings = [x for x in short_run("ppo", "cartpole", "total_steps=40") if x != "env=cartpole"]
    first = rlplat.train([*settings, f"hardware.num_workers={workers}"], env=factory)
    assert not workers or first["eval"]["return_mean"] == 7
    with pytest.raises(Refusal, match=r"rlplat.resume\(RUN, env=factory\)"):
        rlplat.resume("run", ["total_steps=90"])
    again = rlplat.resume("run", ["total_steps=90", "hardware.num_workers=0"], env=factory)
    assert again["resumed_from_step"] == first["steps"]
