import shutil
from pathlib import Path

import pytest
import torch
from support.agents import FAMILIES
from support.commands import saved, short_run, summary

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.storage import checkpoints

RELEASED = Path(__file__).with_name("format_1")
"""Run folders as format 1 wrote them. They are never made again."""


@pytest.mark.parametrize("agent", FAMILIES)
def test_a_released_run_plays_as_it_did_and_resumes(agent, mlflow, capsys):
    shutil.copytree(RELEASED / agent, "run")
    before = summary()
    assert main(["eval", "run"]) == 0
    assert f"return {before['eval']['return_mean']:.4g} " in capsys.readouterr().out
    after = rlplat.resume("run", ["total_steps=400"])
    assert after["resumed_from_step"] == before["steps"]
    assert after["updates"] > before["updates"]
    assert (
        mlflow.get_metric_history(after["mlflow_run_id"], "eval/return")[0].step == before["steps"]
    )


def test_checkpoints_are_lightnings_and_only_the_newest_are_kept(mlflow):
    rlplat.train(
        short_run(
            "dqn", "cartpole", "total_steps=1000", "checkpoint.every=100", "checkpoint.keep=2"
        )
    )
    for name in ("last", "best"):
        contents = torch.load(f"run/checkpoints/{name}.ckpt", weights_only=True)
        assert {"state_dict", "pytorch-lightning_version", "format_version"} <= contents.keys()
        assert contents["config"]["hardware"]["precision"] == 32
    assert len(list(Path("run/checkpoints").glob("step*"))) == 2
    assert len(list(Path("run/checkpoints/replay").iterdir())) <= len(saved()["replay_files"]) + 2


def test_a_checkpoint_that_holds_code_is_not_opened():
    class Payload:
        def __reduce__(self):
            return Path("ran").touch, ()

    torch.save({"format_version": 1, "config": Payload()}, "odd.ckpt")
    with pytest.raises(Refusal, match="more than tensors and plain data"):
        rlplat.load_policy("odd.ckpt")
    assert not Path("ran").exists()


def test_a_newer_format_asks_for_an_upgrade():
    checkpoints.write({"format_version": checkpoints.FORMAT_VERSION + 1}, Path("new.ckpt"))
    with pytest.raises(Refusal, match="Upgrade rlplat"):
        rlplat.load_policy("new.ckpt")
