"""Metrics, labels, tasks and the files that go into a paper."""

import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agents import configure

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.results.comparison import compare, read_folders
from rlplat.results.comparison.curves import STEPS, curve_metric, learning_curve
from rlplat.results.comparison.figures import curves_figure
from rlplat.results.comparison.latex import escaped
from rlplat.results.comparison.statistics import performance_profile
from rlplat.storage.folder import RunFolder
from rlplat.tracking.journal import Journal

scores = st.lists(st.integers(-5, 5), min_size=1, max_size=6).map(np.array)


@pytest.fixture
def runs():
    """Two seeds of two rates. The higher rate has the higher return, and the lower success."""
    cfg = configure("ppo", "cartpole", "total_steps=300")
    for number, (lr, seed) in enumerate([(0.1, 0), (0.1, 1), (0.2, 0), (0.2, 1)]):
        folder = RunFolder(f"runs/{number}")
        folder.create(replace(cfg, seed=seed, agent=replace(cfg.agent, lr=lr)))
        score, journal = 100 * lr + seed, Journal(folder.metrics)
        journal.append(100, 1.0, {"train/return": -1.0})
        journal.append(150, 2.0, {"train/return": -2.0, "eval/return": score / 2})
        journal.append(300, 4.0, {"train/return": -3.0, "eval/return": score})
        result = {"return_mean": score, "success_rate": 1 - lr, "info": {"far": seed}}
        folder.save_summary({"status": "finished", "steps": 300, "eval": result})
    return read_folders([Path("runs")])


def varied(run, *changes):
    return [replace(run, settings=run.settings | change) for change in changes]


def names(comparison):
    return {(group.title, group.method): len(group.runs) for group in comparison.groups}


def rows(name):
    return list(csv.DictReader(Path("comparison", name).read_text().splitlines()))


@settings(max_examples=25)
@given(st.lists(scores, min_size=1, max_size=3))
def test_a_profile_matches_its_definition(tasks):
    thresholds = np.arange(-6, 6, 0.5)
    slow = [
        sum(sum(score > tau for score in task) / len(task) for task in tasks) / len(tasks)
        for tau in thresholds
    ]
    assert performance_profile(tasks, thresholds, resamples=20).value == pytest.approx(slow)


def test_the_files_hold_the_numbers_and_the_labels_as_text(runs, capsys):
    labels = ["--label", "ppo agent.lr=0.2==50% $a_b$ & <c>", "--label", "CartPole-v1=Pole #1"]
    RunFolder("runs/4").save_settings(RunFolder("runs/0").read_config() | {"seed": "three"})
    Path("runs/4/origin.json").write_text("{}")
    assert main(["compare", "runs", *labels, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["groups"][0]["method"] == "=50% $a_b$ & <c>"
    assert "runs/4 cannot be read, and is left out." in result["notes"]
    curve = [(x["task"], x["method"], x["step"], x["iqm"]) for x in rows("curves.csv")]
    assert curve[2:] == [
        ("Pole #1", "ppo lr=0.1", "150", "5.25"),
        ("Pole #1", "ppo lr=0.1", "300", "10.5"),
    ]
    assert curve[0][1] == "'=50% $a_b$ & <c>"
    assert [x["fraction"] for x in rows("profiles.csv")][:4] == ["1.0", "0.5", "0.0", "0.0"]
    table = Path("comparison/scores.tex").read_text()
    assert r"=50\% \$a\_b\$ \& \textless{}c\textgreater{} & 2 & $\mathbf{20.5}$" in table
    assert r"Pole \#1: return" in table
    page = Path("comparison/report.html").read_text()
    assert "<c>" not in page
    assert page.count("<img") == 3


def test_latex_gets_no_command_from_a_label():
    assert escaped("\\input{x}\n--λ") == r"\textbackslash{}input\{x\} -{}-$\lambda$"


def test_the_metric_is_the_one_asked_for_or_the_runs_own(runs):
    def best(runs, metric=None):
        group = compare(runs, metric).groups[0]
        return group.method, group.iqm.value

    assert best(runs) == ("ppo lr=0.2", 20.5)
    assert best(runs, "success_rate") == best(runs, "eval/success_rate") == ("ppo lr=0.1", 0.9)
    assert (best(runs, "info/far")[1], best(runs, "train/return")[1]) == (0.5, -3)
    own = [varied(run, {"eval.metric": "success_rate"})[0] for run in runs]
    assert best(own) == ("ppo lr=0.1", 0.9)
    assert best([*own[:3], runs[3]]) == ("ppo lr=0.2", 20.5)
    with pytest.raises(Refusal, match="Choose from: info/far, return, success_rate, train/return"):
        compare(runs, "wins")


def test_curves_are_evaluations_where_there_are_any(runs):
    (axes, _) = curves_figure(compare(runs)).axes
    assert axes.get_ylabel() == "Evaluation return"
    assert axes.figure.get_suptitle() == "CartPole-v1"
    for run in runs:
        run.curves["eval/return"], run.score = run.curves["eval/return"][-1:], None
    groups = compare(runs).groups
    assert curve_metric(groups) == "train/return"
    assert learning_curve(groups[0], "train/return", STEPS).y.value.tolist() == [-1, -2, -3]


def test_a_task_is_what_runs_are_scored_on_and_a_method_is_how_they_train(runs):
    limit = "[{'_target_': 'gymnasium.wrappers.TimeLimit', 'max_episode_steps': 9}]"
    alike = [{}, {"env.log_info.x": "sum", "tracking.name": "a", "tracking.tags.b": "c"}]
    methods = [
        {"env.schedules.g": "[[0, 1]]"},
        {"env.wrappers": limit, "eval.env.wrappers": "[]"},
    ]
    tasks = [{"env.wrappers": limit}, {"eval.env.wrappers": limit}]
    plain, limited = (
        f"CartPole-v1 wrappers={x}" for x in ("none", "TimeLimit(max_episode_steps=9)")
    )
    found = names(compare(varied(runs[0], *alike, *methods, *tasks)))
    assert sorted(n for (title, _), n in found.items() if title == plain) == [1, 1, 2]
    assert [method for title, method in found if title == limited] == [
        "ppo env.wrappers=TimeLimit(max_episode_steps=9)",
        "ppo env.wrappers=none",
    ]


def test_labels_rename_words_and_pool_warm_starts(runs):
    warm = [varied(run, {"init_from": f"/first/{n}"})[0] for n, run in enumerate(runs)]
    labels = ["init_from=*=warm", "ppo=PPO", "agent.lr=0.1=slow (lr=low)", "cartpole=ppo"]
    assert names(compare(warm, labels=labels)) == {
        ("ppo", "PPO slow (lr=low) warm"): 2,
        ("ppo", "PPO lr=0.2 warm"): 2,
    }
    for label in ("lr=0.3=fast", "ppo", "ppo="):
        with pytest.raises(Refusal, match=r"ppo lr=0\.2\n  CartPole-v1"):
            compare(runs, labels=[label])


def test_load_runs_gives_every_logged_value_without_pytorch(runs):
    frame = rlplat.load_runs("runs/0", Path("runs"))
    assert list(frame) == ["run", "method", "seed", "step", "seconds", "metric", "value"]
    assert len(frame) == 4 * 5
    last = frame[(frame.metric == "eval/return") & (frame.step == 300)]
    assert last.iloc[-1].tolist() == ["runs/3", "ppo lr=0.2", 1, 300, 4.0, "eval/return", 21.0]
    with pytest.raises(Refusal, match="no runs in nowhere"):
        rlplat.load_runs("nowhere")
    program = "import rlplat, sys; rlplat.load_runs('runs'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_scores_against_different_opponents_get_a_note(runs):
    kinds = [{"opponent.kind": kind} for kind in ("none", "pool", "random")]
    assert "against random, themselves" in " ".join(compare(varied(runs[0], *kinds)).notes)
    alike = varied(runs[0], *(kind | {"eval.opponent": "mcts"} for kind in kinds))
    assert "against" not in " ".join(compare(alike).notes)
