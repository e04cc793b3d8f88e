"""A run that plays against another is known by its weights, and sees the game as it learnt it."""

import json
import shutil
from pathlib import Path

import pytest
from support.scoring import printed, train

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal

pytestmark = pytest.mark.usefixtures("mlflow")
MIRROR = "env.wrappers=[{_target_:support.guess.Mirror}]"
FROZEN = ["opponent=frozen", "opponent.run=rival"]
QUICK = ["--episodes=2", "--jobs=1"]


def test_a_frozen_opponent_is_identified_by_its_weights(mlflow):
    def identity(summary):
        tag = mlflow.get_run(summary["mlflow_run_id"]).data.tags.get("opponents")
        assert tag == (summary.get("opponents") or "none")
        return summary["opponents"]

    assert identity(train("guess", folder="rival")) is None
    first = identity(train("guess", *FROZEN))
    shutil.move("rival", "moved")
    elsewhere = ["opponent=frozen", "opponent.run=moved/checkpoints/best.ckpt"]
    assert identity(train("guess", *elsewhere, folder="same")) == first

    train("guess", "seed=1", folder="rival")
    assert identity(train("guess", *FROZEN, folder="other")) not in (first, None)
    assert identity(rlplat.resume("run", ["total_steps=96"])) == first
    assert identity(rlplat.resume("moved", ["eval.opponent=rival"])) is not None


def test_a_player_that_was_trained_behind_other_wrappers_is_refused_by_name(messages, capfd):
    train("guess", folder="plain")
    train("guess", MIRROR, folder="rival")
    for command, name in (
        (["tournament", "plain", "rival", *QUICK], "rival"),
        (["tournament", "rival", "plain", *QUICK], "plain"),
        (["tournament", "rival", "plain", "env.wrappers=[]", *QUICK], "rival"),
        (["eval", "plain", "eval.opponent=rival"], "rival"),
    ):
        messages.clear()
        assert main(command) == 2
        assert f"{name} cannot play here" in messages.text and "guess.Mirror" in messages.text
    for against in (FROZEN, ["eval.opponent=rival"]):
        with pytest.raises(Refusal, match=r"rival cannot play here.*guess\.Mirror"):
            train("guess", *against)

    assert printed(capfd, "eval", "plain", "eval.opponent=plain", MIRROR)["draw_rate"] == 1
    assert "rlplat resume RUN 'eval.env.wrappers=[]'" in messages.text
    rlplat.resume("rival", ["eval.env.wrappers=[]"])
    assert printed(capfd, "eval", "plain", "eval.opponent=rival")["episodes"] == 2


def test_each_tournament_has_a_folder_of_its_own_and_names_runs_of_another_game():
    train("guess")
    train("guess", folder="other", stakes="zero_sum")
    assert main(["tournament", "run", "random", *QUICK]) == 0
    assert main(["tournament", "run", "other", *QUICK]) == 0
    results = [json.loads(x.read_text()) for x in sorted(Path().glob("*/tournament.json"))]
    players = [{player["name"] for player in result["players"]} for result in results]
    assert players == [{"run", "random"}, {"run", "other"}]
    assert results[1]["notes"][0].startswith("other was trained with another env.kwargs.stakes")


def test_an_export_does_not_take_a_checkpoints_place():
    train("Lever")
    path = Path("run/checkpoints/best.ckpt")
    weights = path.read_bytes()
    assert main(["export", "run", "--out", str(path)]) == 2
    assert path.read_bytes() == weights
