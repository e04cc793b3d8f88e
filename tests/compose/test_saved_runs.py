"""A saved run's settings, used again."""

import shutil
from pathlib import Path

import pytest
import yaml
from support.commands import short_run

import rlplat
from rlplat.errors import Refusal
from rlplat.runs.compose import App, apply_overrides, checked


def saved(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def test_a_runs_config_is_refused_under_its_own_name_and_trains_under_another(mlflow):
    rlplat.train(short_run("ppo", "Cue", "seed=3"))
    for flags in ("--config-path run --config-name config", "--config-dir run"):
        with pytest.raises(Refusal, match=r"copy it to conf/again\.yaml"):
            App(flags.split())
    Path("conf").mkdir()
    shutil.copy("run/config.yaml", "conf/again.yaml")
    rlplat.train(["--config-name", "again", "hydra.run.dir=again"])
    for group in ("agent", "env", "seed", "total_steps"):
        assert saved("again")[group] == saved("run")[group]


def test_the_last_override_wins_also_if_it_is_the_saved_value():
    settings = {"env": {"team_size": 8}}
    assert apply_overrides(settings, ["env.team_size=4", "env.team_size=8"]) == settings


def test_a_file_that_would_be_passed_over_for_the_shipped_one_is_refused():
    Path("conf/agent").mkdir(parents=True)
    Path("conf/agent/ppo.yaml").write_text("lr: 0.5")
    with pytest.raises(Refusal, match=r"agent/ppo\.yaml is not used.* rename it"):
        checked(App(["agent=ppo", "env=cartpole"]).compose_run()[0])


@pytest.mark.parametrize(
    ("given", "recorded", "threads"),
    [("auto", True, 1), ("2", True, 2), ("auto", False, 1)],
    ids=["left to auto", "chosen by the user", "format 2"],
)
def test_on_another_device_what_was_auto_is_chosen_again(mlflow, given, recorded, threads):
    rlplat.train(short_run("ppo", "Cue", f"hardware.threads={given}", "hardware.precision=auto"))
    settings = saved("run")
    settings["hardware"] |= {"device": "cuda", "precision": "bf16", "threads": 2}
    if not recorded:
        settings["hardware"].pop("was_auto", None)
    Path("run/config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    rlplat.resume("run", ["hardware.device=cpu", "total_steps=400"])
    hardware = saved("run")["hardware"]
    assert (hardware["precision"], hardware["threads"]) == (32, threads)
