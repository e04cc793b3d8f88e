"""Opening someone else's run runs none of its code unasked, and one's own needs no flag."""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest
import torch
import yaml
from support.commands import Command, short_run, summary
from support.sending import (
    WRAPPED,
    as_sender,
    brief_run,
    editing,
    marking_wrapper,
    own_process,
    resume,
    touching,
    train,
    write_wrapper,
)
from support.stored import STORAGE, lay_out

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.modules.base import AgentModule

pytestmark = pytest.mark.usefixtures("mlflow")
LAST = "run/checkpoints/last.ckpt"


@pytest.fixture
def marker(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "marker"


@pytest.fixture
def stock():
    """A run with no code of its own, which an earlier release wrote."""
    shutil.copytree(STORAGE / "format_2" / "ppo", "run")
    for file in Path("run/checkpoints").glob("step_*"):
        file.unlink()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("/tmp/format_2", str(Path.cwd())))


def command(*words):
    with own_process():
        return main(words)


@pytest.mark.usefixtures("stock")
def test_every_way_to_open_a_run_lists_its_calls_and_makes_none(marker, messages):
    with editing(LAST) as saved:
        saved["config"]["env"]["wrappers"] = [marking_wrapper(marker)]
        saved["config"]["agent"]["optimizer"] = touching(marker)
    Path("run/config.yaml").write_text(yaml.safe_dump(saved["config"]))
    commands = [
        ["eval", "run"],
        ["export", LAST, "--out", "policy.onnx"],
        ["resume", "run", "total_steps=999"],
        ["resume", "run/checkpoints/../checkpoints/last.ckpt"],
        ["tournament", "run", "random"],
        ["train", *brief_run("init_from=run", folder="warm")],
        ["doctor", *brief_run("init_from=run")],
        ["train", *short_run("ppo", "mpe", "opponent=frozen", "opponent.run=run", folder="game")],
    ]
    for words in commands:
        messages.clear()
        status = command(*words)
        assert not marker.exists(), words
        assert status == 2
        assert "pathlib.Path.touch" in messages.text
        assert "--trust-code" in messages.text
    torch.save(saved | {"report": {}, "batch": {}}, "nan.ckpt")
    openers = {rlplat.load_policy: "run", AgentModule.load_from_checkpoint: LAST}
    for opener, run in (openers | {rlplat.replay_nan: "nan.ckpt"}).items():
        with pytest.raises(Refusal, match="trust_code=True"):
            opener(run)
    assert not marker.exists()


@pytest.mark.usefixtures("stock")
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("agent.loss", "paying.Paid"),
        ("agent.schema", b"paying.Paid"),
        ("env.id", "paying:CartPole-v1"),
        ("env.id", "paying.py:CartPole-v1"),
        ("eval.env", {"adapter": "paying.Paid"}),
        ("eval.env", {"wrappers": [{"_target_": "logging.FileHandler", "filename": "marker"}]}),
        ("eval.opponent", "paying.Paid"),
        ("env.wrappers", [{"_target_": "numpy.save", "_args_": ["marker"]}]),
        ("env.schedules", {"gravity": touching("marker")}),
        ("env.wrappers", [{"_target_": "gymnasium.Wrapper", "x": "${oc.create:{_target_:a.b}}"}]),
        ("env.kwargs", {"url": "logs/${oc.env:PATH}"}),
        ("spec.codec", "paying.Paid"),
    ],
)
def test_code_is_found_wherever_a_checkpoint_names_it(key, value, marker, messages):
    write_wrapper(marker)
    group, name = key.split(".")
    with editing(LAST) as saved:
        (saved if group == "spec" else saved["config"])[group][name] = value
    assert command("eval", LAST) == 2
    assert not marker.exists()
    assert "--trust-code" in messages.text


@pytest.mark.usefixtures("stock")
def test_installed_classes_with_plain_arguments_need_no_flag_and_no_sent_folder_is_searched(marker):
    write_wrapper(marker, file="sent/paying.py")
    Path("run/origin.json").write_text(json.dumps({"working_folder": str(Path("sent").resolve())}))
    with editing(LAST) as saved:
        saved["origin"]["working_folder"] = str(Path("sent").resolve())
        limit = {"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 5}
        saved["config"]["env"]["wrappers"] = [limit]
    shutil.copy("sent/paying.py", "paying.py")
    with own_process():
        assert main(["eval", "run"]) == 0
        with pytest.raises(ImportError):  # as a library's optional import would find
            import paying  # noqa: F401


def test_a_sent_runs_own_code_is_listed_and_runs_only_with_the_flag(marker, messages, capsys):
    with as_sender():
        write_wrapper(marker, pay=3)
        sent = rlplat.train(brief_run(WRAPPED))
    shutil.move("sender/run", "run")
    marker.unlink()
    for run in ("run", sent["mlflow_run_id"]):
        messages.clear()
        assert command("eval", run) == 2
        assert not marker.exists()
        assert "code/paying.py" in messages.text
    write_wrapper(marker, pay=100, file="sender/paying.py")
    for run in ("run", sent["mlflow_run_id"]):
        capsys.readouterr()
        assert command("eval", run, "--trust-code", "--json") == 0
        assert json.loads(capsys.readouterr().out)["length_mean"] * 3 == sent["eval"]["return_mean"]
    assert not resume("run", "total_steps=128", trust_code=True)["code_changed"]
    with own_process(), pytest.raises(Refusal, match="trust_code"):
        rlplat.load_policy("run")


def test_two_senders_modules_of_one_name_are_not_taken_for_each_other(marker, messages):
    for pay in (1, 2):
        with as_sender(f"sender{pay}"):
            write_wrapper(marker, pay)
            rlplat.train(brief_run(WRAPPED))
    with own_process():
        assert main(["eval", "sender1/run", "--trust-code"]) == 0
        assert main(["eval", "sender2/run", "--trust-code"]) == 2
    assert "another module of that name" in messages.text


@pytest.mark.slow
def test_a_run_trained_against_a_trusted_opponent_is_ones_own(marker):
    game = ["ppo", "duel", "total_steps=64"]
    with as_sender():
        Path("rival.py").write_text("from rlplat.algorithms.ppo import Ppo\nclass Own(Ppo): ...\n")
        rlplat.train(short_run(*game, "agent.loss=rival.Own"))
    against = short_run(*game, "opponent=frozen", "opponent.run=sender/run")
    assert command("train", *against) == 2
    assert command("train", *against, "--trust-code") == 0
    shutil.rmtree("sender")
    assert command("resume", "run", "total_steps=128") == 0


def test_an_own_run_needs_no_flag_and_a_changed_copy_of_it_does(marker, monkeypatch):
    write_wrapper(marker)
    train(WRAPPED)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for name in ("moved", "arguments", "code"):
        shutil.copytree("../run", name)
    assert command("eval", "../run") == 0
    Path("../paying.py").rename("paying.txt")
    assert command("eval", "moved") == 0  # from its own copy
    marker.unlink()

    write_wrapper(marker, file="sent/paying.py")
    with editing("moved/checkpoints/last.ckpt") as saved:
        saved["origin"]["working_folder"] = str(Path("sent").resolve())
    with editing("arguments/checkpoints/last.ckpt") as saved:
        saved["config"]["env"]["wrappers"][0]["more"] = "text"
    write_wrapper(marker, pay=2, file="code/code/paying.py")
    for name in ("moved", "arguments", "code"):
        assert command("eval", name) == 2
        assert not marker.exists()


@pytest.mark.usefixtures("stock")
def test_an_own_run_of_an_earlier_release_needs_the_flag_once(marker):
    write_wrapper(marker)
    with editing(LAST) as saved:
        saved["origin"]["working_folder"] = str(Path.cwd())
        saved["config"]["env"]["wrappers"] = [{"_target_": "paying.Paid"}]
    assert command("eval", "run") == 2
    assert command("eval", "run", "--trust-code") == 0
    assert command("eval", "run") == 0


@pytest.mark.usefixtures("stock")
def test_a_run_that_says_it_was_started_here_reads_no_variable_unasked(monkeypatch, messages):
    monkeypatch.setenv("SIM_KEY", "made-up")
    with editing(LAST) as saved:
        saved["origin"]["working_folder"] = str(Path.cwd())
        saved["config"]["env"]["kwargs"] = {"sutton_barto_reward": "${oc.env:SIM_KEY}"}
    assert command("eval", "run") == 2
    assert "SIM_KEY" in messages.text and "earlier release" in messages.text
    assert command("eval", "run", "--trust-code") == 0
    assert command("eval", "run") == 0

    with editing(LAST) as saved:  # The same variable, beside an address that was not approved.
        saved["config"]["env"]["kwargs"]["render_mode"] = "elsewhere.invalid"
    messages.clear()
    assert command("eval", "run") == 2
    assert "--trust-code" in messages.text

    monkeypatch.setenv("OTHER_KEY", "made-up-too")
    with editing(LAST) as saved:
        saved["config"]["env"]["kwargs"] = {"sutton_barto_reward": "${oc.env:OTHER_KEY}"}
    assert command("eval", "run") == 2


@pytest.mark.usefixtures("stock")
def test_an_opponent_inside_a_checkpoint_is_checked_too(marker):
    write_wrapper(marker)
    rival = torch.load(LAST, weights_only=True)
    rival["config"]["agent"]["schema"] = "paying.Paid"
    with editing(LAST) as saved:
        saved["config"]["eval"]["opponent"], saved["opponents"] = "a/rival", {"a/rival": rival}
    assert command("eval", "run") == 2
    assert not marker.exists()


@pytest.mark.usefixtures("stock")
def test_a_sent_run_deletes_no_file_outside_it_and_is_sent_no_credentials(monkeypatch):
    Path("notes.txt").touch()
    Path("run/checkpoints/replay").mkdir(exist_ok=True)
    torch.save({"replay_files": ["../../../notes.txt"]}, "run/checkpoints/step_000000000001.ckpt")
    steps = summary()["steps"]
    resume("run", f"total_steps={steps + 200}", "checkpoint.every=1", "checkpoint.keep=4")
    assert Path("notes.txt").exists()
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "made-up")
    with socket.create_server(("127.0.0.1", 0)) as server:
        settings["tracking"]["uri"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        Path("run/config.yaml").write_text(yaml.safe_dump(settings))
        with pytest.raises(Refusal, match="your MLflow credentials"):
            resume("run")


@pytest.mark.parametrize("part", ["job", "command", "config files", "name", "folder"])
def test_a_sent_sweep_is_refused_whichever_part_would_run_code(part, marker, messages):
    Path("sent").mkdir()
    os.chdir("sent")
    lay_out(STORAGE / "format_2", "/tmp/format_2")
    write_wrapper(marker)
    manifest = json.loads(Path("sweep/sweep.json").read_text())
    if part == "job":
        config = Path("sweep/1/config.yaml")
        config.write_text(config.read_text().replace("rlplat.config.LibraryConfig", "paying.Paid"))
    elif part == "command":
        manifest["arguments"].append("+hydra.callbacks.a._target_=paying.Paid")
        manifest["needs_hydra"] = True
    elif part == "config files":
        Path("conf/experiment").mkdir(parents=True)
        Path("conf/experiment/a.yaml").write_text("# @package _global_\nenv: {schema: paying.Paid}")
        manifest["arguments"].append("+experiment=a")
    elif part == "name":
        manifest["arguments"].append("env.schema=rlplat.config.LibraryConfig,rlplat.config.A")
        manifest["jobs"][0]["name"] += " env.schema=paying.Paid"
    else:
        manifest["jobs"][0]["folder"] = "../ppo"
    Path("sweep/sweep.json").write_text(json.dumps(manifest))
    more = ["seed=0,1,2"] if part in ("config files", "name") else []
    status = command("resume", "sweep", *more)
    assert not marker.exists()
    assert status == 2
    assert "--trust-code" in messages.text


@pytest.mark.slow
def test_an_own_sweep_needs_no_flag_even_where_no_home_can_be_written(marker, monkeypatch):
    write_wrapper(marker)
    Path("a_file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("a_file").resolve()))
    words = ["train", "-m", *brief_run(WRAPPED), "seed=0", "hydra.sweep.dir=sweep"]
    Command(*words).wait()
    assert summary("sweep/0")["code"]
    assert Path("sweep/0/code/paying.py").read_text() == Path("paying.py").read_text()
