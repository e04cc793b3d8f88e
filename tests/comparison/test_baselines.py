"""The curves that ship for the rows of the scores page."""

import json
from pathlib import Path

import pytest
import yaml
from rows import FIRST_SEED, ROWS
from support.comparing import write_run

from rlplat.cli.main import main
from rlplat.results.comparison import baseline_file, baselines, read_files
from rlplat.runs.compose import App
from rlplat.runs.compose.source import CONF
from rlplat.tracking.tags import TUNED_FILES


def test_a_run_is_drawn_beside_a_baseline_in_one_table(capsys):
    write_run(0, "seed=0")
    assert main(["compare", "runs", "--baseline", "ppo-cartpole", "--json", "--out", "page"]) == 0
    groups = json.loads(capsys.readouterr().out)["groups"]
    assert len(groups) == 2 and len({group["task"] for group in groups}) == 1
    assert [x["scored"] for x in groups if x["method"] == "baseline ppo-cartpole"] == [3]
    assert Path("page/curves.csv").read_text().count("baseline ppo-cartpole") > 3


def test_a_mistyped_baseline_is_refused_with_the_nearest(capsys):
    assert main(["compare", "--baseline", "ppo_cartpole"]) == 2
    assert "Did you mean ppo-cartpole?" in capsys.readouterr().err


@pytest.mark.parametrize("name", sorted(file.stem for file in baselines.FOLDER.glob("*.csv")))
def test_a_baseline_has_its_rows_score_for_each_of_its_seeds(name):
    row, runs = ROWS[name], read_files([baseline_file(name)])
    scored = [int(run.settings["seed"]) for run in runs if f"eval/{row.metric}" in run.finals]
    assert scored == list(range(FIRST_SEED, FIRST_SEED + row.seeds))


def with_parents(tuned):
    parents = yaml.safe_load((CONF / f"{tuned}.yaml").read_text()).get("defaults", ())
    return {tuned}.union(*(with_parents(x[1:]) for x in parents if x != "_self_"))


@pytest.mark.slow
def test_every_tuned_file_is_used_by_a_row():
    used = {"tuned/none"}
    for name, row in ROWS.items():
        app = App(row.overrides.replace("=examples/", f"={CONF.parent}/examples/").split())
        composed = app.compose(app.overrides)
        files = set(composed.hydra.runtime.choices[TUNED_FILES].split()) - {"none"}
        used.update(*map(with_parents, files))
        if name == "ppo-inverted-pendulum" and composed.if_continuous:
            used.add("tuned/continuous/ppo")
    shipped = {str(file.relative_to(CONF).with_suffix("")) for file in CONF.glob("tuned/**/*.yaml")}
    assert shipped == used
