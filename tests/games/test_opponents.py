"""`opponent` and `eval.opponent`: who takes the seats that the learner does not."""

import json
import shutil

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from support import duel
from support.agents import batches_of, brief, configure, learn, started
from support.cases import slow
from support.commands import same_weights, saved, short_run, summary

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal, RunFailed
from rlplat.experience.contestants import Scripted, Uniform
from rlplat.experience.evaluation.play import play_match
from rlplat.system.seeding import generator
from rlplat.tally import Episode

KNOWER = "{_target_:support.duel.Knower}"
PERFECT = Scripted({"_target_": "support.nim.Perfect"})


@pytest.mark.parametrize("agent", ["ppo", "dqn", "impala", "a3c"])
def test_nothing_is_learnt_from_the_teams_of_an_opponent(agent):
    against = ["opponent=bot", f"opponent.name={KNOWER}", "opponent.teams=[red]"]
    cfg = configure(agent, "duel", *brief(agent), *against)
    with started(cfg) as module, batches_of(module) as batches:
        learn(module, 100)
        result = module.evaluate()
    ids = torch.cat([x.obs["agent_id"][: len(x.valid)][x.valid] for x in batches])
    assert ids.unique().tolist() == [2] and module.tally.agent_steps == module.tally.steps
    assert result["teams"] == {
        "red": {"return_mean": 4},
        "blue": {"return_mean": result["return_mean"]},
    }
    assert result["win_rate"] == 0 and result["draw_rate"] + result["loss_rate"] == pytest.approx(1)


def test_a_match_swaps_seats_and_an_opening_is_random():
    with started(configure("ppo", "nim", "eval.episodes=40", piles=[8])) as module:
        cfg, source = module.cfg, module.source
    mirror = play_match(cfg, source, PERFECT, PERFECT)
    assert mirror["teams"] == {"player_0": {"return_mean": 1}, "player_1": {"return_mean": -1}}
    assert abs(play_match(cfg, source, PERFECT, PERFECT, 1)["teams"]["player_0"]["return_mean"]) < 1
    strong, weak = (
        play_match(cfg, source, *x) for x in ((PERFECT, Uniform()), (Uniform(), PERFECT))
    )
    assert strong["win_rate"] > 0.8 and weak["loss_rate"] > 0.8


def test_the_pool_is_bounded_and_leans_to_those_that_the_learner_loses_to():
    cfg = configure("ppo", "nim", "opponent=pool", "opponent.size=3", "opponent.every=10")
    with started(cfg) as module:
        pool = module.opposition.pool
    assert [pool.add_if_due(step) for step in (9, 10, 20)] == [False, True, True]
    for born, score in ((0, 0.0), (10, 1.0), (20, 0.5)):
        pool.count([Episode(0, 0, 0, 0, 0, score=score, past_self=born)] * 99)
    rng = generator(0)
    drawn = [pool.draw(rng) for _ in range(4000)]
    shares = [drawn.count(x) / 2000 for x in (None, 0, 10, 20)]
    np.testing.assert_allclose(shares, [1, 1 / 1.27, 0.01 / 1.27, 0.26 / 1.27], atol=0.04)

    weights = next(module.loss.network.parameters()).data.add_(1)
    pool.add_if_due(30)
    pool.count([Episode(0, 0, 0, 0, 0, score=1.0, past_self=10)])  # It began before that.
    assert pool.born.tolist() == [0, 30, 20] and pool.record[0, 1] == 0.5
    assert [torch.equal(next(x.parameters()), weights) for x in pool.networks] == [
        False,
        True,
        False,
    ]


def test_a_pool_that_does_not_fit_is_refused_with_a_size_that_does():
    large = ["opponent=pool", "opponent.size=1000", "agent.network.hidden=[8192,8192]"]
    with pytest.raises(Refusal, match=r"(?s)for the opponents.*opponent\.size=\d+"):
        started(configure("ppo", "nim", *large)).__enter__()


def test_actors_in_workers_play_the_pool_and_report_on_it():
    pool = ["opponent=pool", "opponent.every=100", "hardware.num_workers=1"]
    with started(configure("impala", "nim", *brief("impala"), *pool)) as module:
        learn(module, 500)
        games = module.opposition.pool.record[1].copy()
    assert (games[:3] > 1).all()


@pytest.mark.parametrize(
    "settings",
    [
        [
            "ppo",
            "nim",
            "opponent=pool",
            "opponent.every=40",
            "opponent.size=2",
            "agent.recurrent=true",
        ],
        slow(["dqn", "nim", "opponent=bot", "opponent._target_=support.nim.Erratic"]),
        slow(["dqn", "duel", "opponent=pool", "agent.policies=by_team", "agent.prioritised=true"]),
    ],
)
def test_a_resume_has_the_same_bits(settings, mlflow, messages):
    fixed = ["agent.lr_decay_steps=0"]
    rlplat.train(short_run(*settings, *fixed, "total_steps=400", folder="whole"))
    rlplat.train(short_run(*settings, *fixed, "total_steps=203"))
    rlplat.resume("run", ["total_steps=400"])
    assert same_weights("run", "whole") and summary()["eval"] == summary("whole")["eval"]
    torch.testing.assert_close(saved().get("pool"), saved("whole").get("pool"), atol=0, rtol=0)
    assert "cannot be restored" not in messages.text
    logged = mlflow.get_run(summary()["mlflow_run_id"]).data.metrics
    assert {"train/win_rate", "eval/win_rate", "eval/draw_rate", "eval/loss_rate"} <= logged.keys()


@pytest.mark.slow
def test_a_frozen_run_is_kept_in_the_checkpoint(mlflow, capsys):
    rlplat.train(short_run("iql", "nim", folder="rival"))
    against = ["opponent=frozen", "opponent.run=rival", "eval.metric=win_rate", "eval.episodes=6"]
    rlplat.train(short_run("ppo", "nim", *against, "total_steps=400", folder="whole"))
    rlplat.train(short_run("ppo", "nim", *against))
    with pytest.raises(Refusal, match="rival cannot play here"):
        rlplat.train(short_run("ppo", "duel", *against, folder="other"))
    shutil.rmtree("rival")
    rlplat.resume("run", ["total_steps=400"])
    assert same_weights("run", "whole")
    capsys.readouterr()
    assert main(["eval", "run", "--json", "--video", "match.gif"]) == 0
    assert json.loads(capsys.readouterr().out) == summary("whole")["eval"]
    assert len(iio.imread("match.gif")) > 2
    assert main(["eval", "run", "eval.opponent=whole", "--json"]) == 0
    mirror = json.loads(capsys.readouterr().out)
    assert mirror["win_rate"] + mirror["loss_rate"] == 1


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("cartpole", ["opponent=random"], "one side"),
        ("duel", ["opponent=frozen"], "needs opponent.run"),
        ("duel", ["opponent.name=mcts"], "is for opponent=bot"),
        ("duel", ["opponent=pool", "opponent.teams=[red]"], "never learn"),
        ("duel", ["opponent=random", "opponent.teams=[reed]"], "Did you mean red"),
        ("duel", ["opponent=random", "opponent.teams=[red,blue]"], "not all"),
        ("duel", ["opponent=random", "opponent.teams=red", "eval.opponent=none"], "no policy"),
        ("duel", ["eval.opponent=mcts"], "neither a bot nor a run"),
        ("duel", ["eval.opponent=runs/gone"], "not a run folder"),
        ("duel", ["eval.opponent={_target_:support.duel.Duel}"], "is no bot"),
        ("duel", ["eval.metric=win_rate"], "Name an eval.opponent"),
    ],
)
def test_an_opponent_that_cannot_play_is_refused(task, settings, message):
    with pytest.raises(Refusal, match=message), started(configure("ppo", task, *settings)):
        pass


@pytest.mark.parametrize(("action", "fault"), [(1, "mask forbids"), (2, "space"), (None, "space")])
def test_a_bots_illegal_action_is_not_taken_for_a_win(action, fault):
    with started(configure("ppo", "nim", piles=[1])) as module:
        bot = Scripted({"_target_": "support.nim.Stubborn", "action": action})
        with pytest.raises(RunFailed, match=f"player_0.*Stubborn chose {action}.*{fault}"):
            play_match(module.cfg, module.source, bot, Scripted("support.nim.Perfect"))


def test_a_run_with_a_policy_for_one_side_plays_only_that(mlflow, messages):
    rlplat.train(short_run("ppo", "duel", "opponent=random", "opponent.teams=[red]", folder="blue"))
    assert list(rlplat.load_policy("blue").act(duel.Duel().reset(seed=0)[0])) == ["blue_0"]
    frozen = configure("ppo", "duel", "opponent=frozen", "opponent.run=blue")
    with pytest.raises(Refusal, match=r"Add 'opponent.teams=\[blue\]'"), started(frozen):
        pass
    with started(configure("ppo", "duel", "eval.opponent=blue")) as module:
        assert list(module.evaluate()["teams"]) == ["red"]
    assert "seats are not swapped" in messages.text
