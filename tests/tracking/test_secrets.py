import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch
import yaml
from support.agents import configure
from support.commands import Command, short_run, summary
from support.gated import SECRET, Told
from support.stored import printed

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.runs.compose import App, apply_overrides, checked
from rlplat.system import secrets

GATED, TOLD = "env.id=support.gated:Gated-v0", "env.id=support.gated:Told-v0"
SWEEP = ["train", "-m", "eval.episodes=0", "hydra.sweep.dir=sweep"]


def files_with_the_secret():
    """In their name or their contents. The user's own config files do not count."""
    paths = [path for path in Path().rglob("*") if path.parts[0] != "conf"]
    return [
        x for x in paths if SECRET in x.name or (x.is_file() and SECRET.encode() in x.read_bytes())
    ]


def forget_secrets():
    for name in [name for name, value in os.environ.items() if SECRET in value]:
        del os.environ[name]


def composed(*overrides):
    return checked(App(["agent=ppo", "env=gym", TOLD, *overrides]).compose_run()[0])


def write_experiment(text):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(f"# @package _global_\n{text}")


def test_a_secret_is_stored_nowhere_and_is_read_again(mlflow, messages):
    os.environ |= {"PLAIN_NAME": SECRET, "HOOK": f"https://example.org/{SECRET}"}
    url = f"env.kwargs.url=https://{SECRET}@example.org/x"
    overrides = [GATED, "env.kwargs.api_key=${oc.env:PLAIN_NAME}", url, "logger=[csv,tensorboard]"]
    overrides += ["env.wrappers=[{_target_:support.gated.Wrapper,webhook:'${oc.env:HOOK}'}]"]
    overrides += [f"callbacks.report={{_target_:support.gated.Reporter,token:{SECRET}}}"]
    overrides += [f"tracking.tags.api_key={SECRET}", "tracking.tags.note=${oc.env:HOOK}"]
    overrides += ["tracking.name=${env.kwargs.api_key}", "hydra.output_subdir=hydra"]
    result = rlplat.train(short_run("ppo", "Cue", *overrides))
    assert not files_with_the_secret()
    stored = mlflow.get_run(result["mlflow_run_id"]).data
    assert stored.params["env.kwargs.api_key"] == "${oc.env:PLAIN_NAME}"

    forget_secrets()
    token = f"callbacks.report.token={SECRET}"
    with pytest.raises(Refusal, match=r"env\.wrappers.* HOOK is not set"):
        rlplat.resume("run", [token, "total_steps=300"])
    assert main(["eval", "run"]) == 2
    assert rlplat.load_policy("run").act([0.0] * 4) in (0, 1)
    os.environ |= {"PLAIN_NAME": SECRET, "HOOK": f"https://example.org/{SECRET}"}
    assert rlplat.resume("run", [url, token, "total_steps=1200"])["steps"] >= 1200
    assert main(["eval", "run"]) == 0
    assert main(["export", "run", "--out", "policy.onnx"]) == 0
    assert not files_with_the_secret()
    assert SECRET not in messages.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("team_token", SECRET),
        ("pwd", SECRET),
        ("password", 1234),
        ("auth", ["me", SECRET]),
        ("api_keys", {"service": SECRET}),
        ("arguments", ["--api-key", SECRET, f"--token={SECRET}"]),
        ("header", f"Authorization: Bearer {SECRET}"),
        ("repository", f"https://{SECRET}@example.org/x.git"),
        ("blob", f"https://example.org/c?sv=1&sig={SECRET}"),
        ("database", f"Server=localhost;Password={SECRET}"),
    ],
)
def test_a_typed_secret_is_not_stored_and_comes_back_as_it_was(name, value):
    write_experiment(yaml.safe_dump({"env": {"kwargs": {name: value}}}))
    cfg = composed("+experiment=mine")
    assert not re.search(f"{SECRET}|1234", str(cfg.to_dict()["env"]))
    assert secrets.reveal(cfg.env).kwargs == {name: value}


def test_text_from_a_variable_is_not_stored_however_it_gets_to_a_setting():
    os.environ |= {"A": SECRET, "WHICH": "A", "LIST": f"[{SECRET}, 2]", "SIZE": "5", "SEED": "7"}
    write_experiment(
        "seed: ${oc.env:SEED}\nenv:\n  kwargs:\n"
        "    inside: <${oc.env:A}>\n    follows: ${.inside}\n"
        "    fallback: ${oc.env:UNSET,${oc.env:A}}\n    chosen: ${oc.env:${oc.env:WHICH}}\n"
        "    decoded: ${oc.decode:${oc.env:LIST}}\n    size: ${oc.decode:${oc.env:SIZE}}\n"
        "    default: ${oc.env:UNSET,north}\n"
    )
    cfg = composed("+experiment=mine")
    assert SECRET not in str(cfg.to_dict())
    assert (cfg.seed, cfg.env.kwargs["size"], cfg.env.kwargs["default"]) == (7, 5, "north")
    assert secrets.reveal(cfg.env).kwargs == {
        **dict.fromkeys(("inside", "follows"), f"<{SECRET}>"),
        **dict.fromkeys(("fallback", "chosen"), SECRET),
        **{"decoded": [SECRET, 2], "size": 5, "default": "north"},
    }


def test_a_setting_called_key_is_an_ordinary_one(mlflow):
    before = dict(os.environ)
    rlplat.train(short_run("ppo", "Cue", TOLD, "+env.kwargs.key=works"))
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    Told.latest = {}
    assert main(["eval", "run"]) == 0
    assert Told.latest == {"key": "works"}


def test_a_run_does_not_go_on_with_another_value_of_a_variable_unless_told_to(mlflow, messages):
    os.environ |= {"LEVEL": "forest", "HF_TOKEN": SECRET}
    kwargs = {"level": "${oc.env:LEVEL}", "hub": "${oc.env:HF_TOKEN}"}
    rlplat.train(short_run("ppo", "Cue", TOLD, **kwargs))
    os.environ |= {"LEVEL": "desert", "HF_TOKEN": "renewed"}
    with pytest.raises(Refusal, match=r"env\.kwargs\.level comes from LEVEL") as refusal:
        rlplat.resume("run", ["total_steps=1200"])
    assert main(["eval", "run"]) == 2
    assert main(["eval", "run", "env.kwargs.level=${oc.env:LEVEL}"]) == 0
    advice = re.findall(r"tracking\S+null", str(refusal.value))
    assert rlplat.resume("run", ["total_steps=1200", *advice])["steps"] >= 1200
    assert Told.latest == {"level": "desert", "hub": "renewed"}
    assert "HF_TOKEN has changed" in messages.text
    os.environ["LEVEL"] = "forest"
    assert main(["eval", "run"]) == 2


def test_a_run_with_the_placeholders_of_format_2_opens_and_resumes(mlflow, capsys):
    rlplat.train(short_run("ppo", "cartpole"))
    limit = {"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": "***number:PIN***"}
    old = {"wrappers": [limit], "kwargs": {"sutton_barto_reward": "a://me:***env:DB***@host"}}
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    settings["env"] |= old
    Path("run/config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    origin = {"working_folder": str(Path.cwd())}
    Path("run/origin.json").write_text(json.dumps(origin))
    for file in Path("run/checkpoints").glob("*.ckpt"):
        contents = torch.load(file, weights_only=True)
        contents["config"]["env"] |= old
        contents["origin"] = origin
        torch.save(contents, file)
    os.environ["PIN"] = "3"
    assert main(["eval", "run", "--trust-code"]) == 2
    os.environ["DB"] = SECRET
    assert main(["eval", "run", "--trust-code"]) == 0
    assert printed(capsys, "eval", "run")["length_mean"] == 3
    assert rlplat.resume("run", ["total_steps=400"])["eval"]["length_mean"] == 3
    assert not files_with_the_secret()


@pytest.mark.slow
def test_a_logger_that_records_the_command_line_gets_it_without_secrets(mlflow, monkeypatch):
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    settings = short_run("ppo", "Cue", TOLD, "logger=wandb", "eval.episodes=0", api_key=SECRET)
    monkeypatch.setattr(sys, "argv", ["rlplat", "train", *settings])
    Command("train", *settings).wait()
    (record,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert b"logger=wandb" in record.read_bytes()
    assert not files_with_the_secret()


def test_overrides_in_the_users_module_reach_its_copy_without_secrets(mlflow):
    settings = ["env.id=has_overrides:CartPole-v1", f"tracking.tags.hub_token={SECRET}"]
    Path("has_overrides.py").write_text(f"SETTINGS = {settings!r}")
    rlplat.train(short_run("ppo", "cartpole", *settings, "eval.episodes=0"))
    assert [x for x in files_with_the_secret() if x.parts[0] != "__pycache__"] == [
        Path("has_overrides.py")
    ]
    assert "hub_token=***" in Path("run/code/has_overrides.py").read_text()


RECEIVERS = """
import gymnasium, lightning
GOT = []
def note(*arguments, **options):
    GOT.append((*arguments, *options.values()))
class Wrapper(gymnasium.Wrapper):
    def __init__(self, env, key):
        super().__init__(env)
        note("wrapper", key)
class Callback(lightning.Callback):
    def __init__(self, key, inner, raw):
        note("callback", key)
"""


@pytest.mark.parametrize("value", ["a${b", "a\\${oc.env:HOME}${oc.env:HOME}", "???"])
def test_a_target_gets_a_secret_exactly_as_it_is(value, mlflow, monkeypatch):
    monkeypatch.setenv("ODD", value)
    monkeypatch.delitem(sys.modules, "receivers", raising=False)
    Path("receivers.py").write_text(RECEIVERS)
    key = "${oc.env:ODD}"
    inner = {"_target_": "receivers.note", "_args_": ["inner", [key]]}
    raw = {"_target_": "receivers.note", "_recursive_": False, "a": key, "b": inner}
    callback = {"_target_": "receivers.Callback", "key": key, "inner": inner, "raw": raw}
    wrappers = [{"_target_": "receivers.Wrapper", "key": key}]
    write_experiment(yaml.safe_dump({"env": {"wrappers": wrappers}, "callbacks": {"a": callback}}))
    rlplat.train(short_run("ppo", "cartpole", "+experiment=mine", "total_steps=64"))
    unbuilt = inner | {"_args_": ["inner", [value]]}
    expected = [("wrapper", value), ("callback", value), ("inner", [value]), (value, unbuilt)]
    got = sys.modules["receivers"].GOT
    assert [x for x in got if x not in expected] == []
    assert [x for x in expected if x not in got] == []


@pytest.mark.parametrize("place", ["file", "command line"])
def test_a_typed_secret_with_an_escaped_interpolation_is_hidden(place, mlflow):
    typed = f"'{SECRET}\\${{b'"
    write_experiment(f"env: {{kwargs: {{password: {typed}}}}}")
    given = "+experiment=mine" if place == "file" else f"env.kwargs.password={typed}"
    rlplat.train(short_run("ppo", "Cue", TOLD, given, "total_steps=64"))
    assert Told.latest == {"password": SECRET + "${b"}
    assert not files_with_the_secret()


def test_an_error_that_quotes_a_secret_is_shown_without_it():
    os.environ["PLAIN_NAME"] = "not-the-one"
    kwargs = {"api_key": "nor-this-one", "url": "${oc.env:PLAIN_NAME}"}
    with pytest.raises(Refusal, match="is wrong") as refusal:
        rlplat.train(short_run("ppo", "Cue", GATED, **kwargs))
    assert not re.search("not-the-one|nor-this-one", str(refusal.value))


def test_a_folder_is_where_a_variable_says_and_is_not_named_after_a_secret(tmp_path):
    os.environ |= {"SCRATCH": str(tmp_path / "scratch"), "A": SECRET}
    folder = "hydra.run.dir=${oc.env:SCRATCH}/${env.kwargs.x}_${hydra.job.override_dirname}"
    hidden = "hydra.job.config.override_dirname.exclude_keys=[hydra.run.dir]"
    app = App(["agent=ppo", "env=gym", TOLD, "env.kwargs.x=${oc.env:A}", folder, hidden])
    _, path = app.compose_run()
    assert path.parent == tmp_path / "scratch"
    assert SECRET not in path.name


@pytest.mark.slow
def test_a_sweeps_jobs_each_get_the_secret_that_was_given_for_them(mlflow):
    os.environ["A"] = f"b-{SECRET}"
    write_experiment("hydra: {sweeper: {params: {env.kwargs.url: '${oc.env:A}'}}}")
    settings = [GATED, f"env.kwargs.api_key={SECRET},a-{SECRET}", "+experiment=mine"]
    settings += [f"tracking.tags.token={SECRET}", "hydra.sweep.subdir=${env.kwargs.api_key}"]
    assert main([*SWEEP[:2], *short_run("ppo", "Cue", *settings, *SWEEP[2:])]) == 0
    jobs = [file.parent for file in Path("sweep").glob("*/config.yaml")]
    assert [summary(job)["status"] for job in jobs] == ["finished"] * 2
    assert not files_with_the_secret()


def test_a_variable_may_list_the_values_of_a_sweep():
    from rlplat.sweeps.grid import master_of, plan_grid

    os.environ |= {"SEEDS": "1,2", "KEYS": f"{SECRET},3"}
    params = "{seed: '${oc.env:SEEDS}', env.kwargs.x: '${oc.env:KEYS}'}"
    write_experiment(f"hydra: {{sweeper: {{params: {params}}}}}")
    app = App(["-m", "agent=ppo", "env=gym", TOLD, "+experiment=mine"])
    jobs = plan_grid(app, master_of(app))
    assert SECRET not in str(jobs)
    values = [(job.cfg.seed, secrets.reveal(job.cfg.env).kwargs["x"]) for job in jobs]
    assert values == [(1, SECRET), (1, 3), (2, SECRET), (2, 3)]


HYDRAS = [
    "+hydra.callbacks.mine={_target_:support.gated.HydraReporter,address:'${oc.env:A}'}",
    "+hydra.job.env_set.FOR_THE_JOB=${seed}-${oc.env:A}",
    "hydra.job.env_copy=[A]",
    "hydra.output_subdir=.hydra",
]


def test_hydras_callbacks_and_variables_get_a_secret_that_its_files_do_not(mlflow):
    os.environ["A"] = SECRET
    rlplat.train(short_run("ppo", "Cue", *HYDRAS, "eval.episodes=0"))
    assert Path("run/.hydra/hydra.yaml").exists()
    assert not files_with_the_secret()


@pytest.mark.slow
def test_slurm_gets_a_launchers_secrets_and_the_sweeps_folder_does_not(mlflow, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    scripts = {"sbatch": f"cp $1 {tools}/given; echo Submitted batch job 7"}
    for name in ("sbatch", "srun", "squeue", "sacct", "scancel"):
        (tools / name).write_text(f"#!/bin/sh\n{scripts.get(name, '')}\n")
        (tools / name).chmod(0o700)
    os.environ |= {"A": SECRET, "PATH": f"{tools}:{os.environ['PATH']}"}
    launcher = ["hydra/launcher=slurm", "hydra.launcher.comment=${oc.env:A}"]
    launcher += [f"hydra.launcher.setup=['export HUB_TOKEN=a-{SECRET}']"]
    assert main([*SWEEP[:2], *short_run("ppo", "Cue", *HYDRAS, *launcher, *SWEEP[2:])]) == 1
    script = (tools / "given").read_text()
    assert f"--comment={SECRET}" in script
    assert f"export HUB_TOKEN=a-{SECRET}" in script
    assert not files_with_the_secret()


def test_an_agents_own_setting_is_revealed_to_it_and_not_stored():
    cfg = configure("ppo", "cartpole", f"agent.name=at://me:{SECRET}@host")
    assert SECRET in cfg.agent.name
    assert SECRET not in str(cfg.to_dict())


def test_a_run_that_was_stored_with_a_plain_secret_keeps_its_settings():
    settings = {"env": {"kwargs": {"api_key": SECRET}}}
    assert apply_overrides(settings, [f"env.kwargs.api_key={SECRET}"]) == settings
    assert secrets.reveal(settings) is settings


@pytest.mark.parametrize(
    "text", ["***env:MINE***", "${oc.env:MINE}", "${oc.select:absent,${oc.env:MINE}}"]
)
def test_someone_elses_run_does_not_read_the_openers_variables(mlflow, messages, text):
    rlplat.train(short_run("ppo", "Cue", "env.id=CartPole-v1", "eval.episodes=0"))
    contents = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    contents["origin"] = {"working_folder": "/home/sender"}
    wrapper = {"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": text}
    contents["config"]["env"]["wrappers"] = [wrapper]
    Path("sent").mkdir()
    torch.save(contents, "sent/last.ckpt")
    os.environ["MINE"] = SECRET
    assert main(["eval", "sent/last.ckpt"]) == 2
    assert re.search(r"env\.wrappers.*MINE.*\n.*--trust-code", messages.text)
