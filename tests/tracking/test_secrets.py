import os
from pathlib import Path

import pytest
from support.agents import configure
from support.commands import short_run, summary
from support.gated import SECRET

import rlplat
from rlplat import secrets
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.runs.compose import App, apply_overrides, checked

GATED = "env.id=support.gated:Gated-v0"


def files_with_the_secret():
    return [f for f in Path().rglob("*") if f.is_file() and SECRET.encode() in f.read_bytes()]


def forget_secrets():
    for name in [name for name, value in os.environ.items() if SECRET in value]:
        del os.environ[name]


def test_names_that_say_secret_are_told_from_those_that_do_not():
    secret = "KEY api_key apiKey APIKEY HF_TOKEN PGPASSWORD client_secret api_keys KEY_2 db_passwd"
    plain = "obs_key keys max_tokens keep monkey keyboard tokenizer key_file pad_token PWD"
    assert [x for x in f"{secret} {plain}".split() if secrets.says_secret(x)] == secret.split()


def test_secrets_come_back_as_they_were_and_other_values_are_left_alone():
    plain = {"obs_key": "image", "keys": ["a"], "key": 3, "token": "", "at": "http://h:80/a/@b"}
    hidden = {"password": 1234, "api_keys": ["k-1", "k-2"], "secrets": {"db": "k-3"}}
    hidden |= {"url": "mysql://me:k-4@x@host/db?token=k-5&page=2"}
    stored = secrets.conceal(plain | hidden, "env.kwargs")
    assert plain.items() <= stored.items()
    assert "k-" not in str(stored)
    assert "1234" not in str(stored)
    assert "@host/db" in stored["url"]
    assert secrets.reveal(stored) == plain | hidden


def test_a_secret_is_stored_nowhere_and_is_read_again(mlflow, messages):
    os.environ |= {"KEY": SECRET, "REGION": "north"}
    url = f"env.kwargs.url=https://me:{SECRET}@example.org/x"
    overrides = [GATED, "env.kwargs.api_key=${oc.env:KEY}", url, "logger=csv"]
    overrides += ["env.kwargs.region=${oc.env:REGION}", "hydra.output_subdir=hydra"]
    overrides += [f"callbacks.report={{_target_:support.gated.Reporter,token:{SECRET}}}"]
    result = rlplat.train(short_run("ppo", "Cue", *overrides))
    assert mlflow.get_run(result["mlflow_run_id"]).data.params["env.kwargs.region"] == "north"

    forget_secrets()
    token = f"callbacks.report.token={SECRET}"
    with pytest.raises(Refusal, match=r"env\.kwargs\.api_key .* KEY is not set"):
        rlplat.resume("run", [token, "total_steps=300"])
    assert main(["eval", "run"]) == 2
    assert rlplat.load_policy("run").act([0.0] * 4) in (0, 1)
    os.environ["KEY"] = SECRET
    assert rlplat.resume("run", [url, token, "total_steps=300"])["steps"] >= 300
    assert main(["eval", "run"]) == 0
    assert not files_with_the_secret()
    assert SECRET not in messages.text


def test_an_error_that_quotes_a_secret_is_shown_without_it():
    with pytest.raises(Refusal, match="is wrong") as refusal:
        rlplat.train(short_run("ppo", "Cue", GATED, "env.kwargs.api_key=not-the-one"))
    assert "not-the-one" not in str(refusal.value)


def test_a_sweeps_jobs_each_get_the_secret_that_was_typed_for_them(mlflow):
    keys = f"env.kwargs.api_key={SECRET},a-{SECRET}"
    settings = short_run("ppo", "Cue", GATED, keys, "eval.episodes=0", "hydra.sweep.dir=sweep")
    assert main(["train", "-m", *settings]) == 0
    assert [summary(f"sweep/{job}")["status"] for job in range(2)] == ["finished"] * 2
    assert Path("sweep/0/config.yaml").read_text() != Path("sweep/1/config.yaml").read_text()
    assert not files_with_the_secret()


def test_secrets_in_a_file_and_behind_variables_leave_the_composed_config():
    os.environ |= {"DATABASE": f"mysql://me:{SECRET}@host", "A": SECRET, "MY_TOKEN": SECRET}
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\nenv:\n  kwargs:\n"
        f"    password: {SECRET}\n    db: ${{oc.env:DATABASE}}\n"
        "    header: Bearer ${oc.env:MY_TOKEN}\n    url: ftp://me:${oc.env:A}@host\n"
        "    follows: ${.password}\n    fallback: ${oc.env:UNSET,${oc.env:MY_TOKEN}}\n"
    )
    app = App(["agent=ppo", "env=gym", GATED, "+experiment=mine"])
    composed = app.compose(app.overrides)
    cfg = checked(composed)
    assert SECRET not in f"{composed} {cfg.to_dict()}"
    assert all(SECRET in value for value in secrets.reveal(cfg.env).kwargs.values())


def test_an_agents_own_setting_is_revealed_to_it_and_not_stored():
    cfg = configure("ppo", "cartpole", f"agent.name=at://me:{SECRET}@host")
    assert SECRET in cfg.agent.name
    assert SECRET not in str(cfg.to_dict())


def test_a_run_that_was_stored_with_a_plain_secret_keeps_its_settings():
    settings = {"env": {"kwargs": {"api_key": SECRET}}}
    assert apply_overrides(settings, [f"env.kwargs.api_key={SECRET}"]) == settings
    assert secrets.reveal(settings) is settings


@pytest.mark.parametrize(
    "kwargs",
    [
        {"api_keys": {"service": "hunter2"}},
        {"database": "postgres://me@corp:hunter2@localhost/d"},
        {"database": "Server=localhost;Password=hunter2"},
        {"arguments": ["--token=hunter2"]},
    ],
)
def test_a_secret_within_a_value_is_hidden_too(kwargs):
    hidden = secrets.conceal(kwargs, "env.kwargs")
    assert "hunter2" not in str(hidden)
    assert secrets.reveal(hidden) == kwargs
