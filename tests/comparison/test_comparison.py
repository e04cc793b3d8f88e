import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import configure
from support.commands import short_run

import rlplat
from rlplat.cli.main import main
from rlplat.results.comparison.statistics import interquartile_mean, probability_of_improvement
from rlplat.storage.folder import RunFolder
from rlplat.tracking.journal import Journal

scores = st.lists(st.integers(-5, 5), min_size=2, max_size=9).map(np.array)


@given(scores, scores)
def test_the_estimates_match_their_definitions(a, b):
    pooled = sorted([*a, *b])
    cut = len(pooled) // 4
    iqm = interquartile_mean([a, b], resamples=50)
    assert iqm.value == pytest.approx(np.mean(pooled[cut : len(pooled) - cut]))
    wins = np.mean([(x > y) + (x == y) / 2 for x in a for y in b])
    assert probability_of_improvement([a], [b]).value == pytest.approx(wins)


def test_the_bootstrap_resamples_within_each_task():
    assert interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def write_run(score, *overrides, env="cartpole", steps=1000, status="finished"):
    folder = RunFolder(f"runs/{len(list(Path().glob('runs/*')))}")
    folder.create(configure("ppo", env, f"total_steps={steps}", *overrides))
    journal = Journal(folder.metrics)
    for step in range(100, steps + 1, 100):
        journal.append(step, step / 50, {"eval/return": score * step / steps})
    folder.save_summary({"status": status, "steps": steps, "eval": {"return_mean": score}})


def compared(capsys, *arguments):
    capsys.readouterr()
    assert main(["compare", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_runs_are_grouped_by_what_differs_and_nothing_is_dropped_silently(capsys):
    for seed in range(5):
        write_run(10 + seed, f"seed={seed}", "agent.lr=0.1")
        write_run(seed, f"seed={seed}", "agent.lr=0.2", status="failed" if seed < 2 else "finished")
    write_run(1, "agent.lr=0.3", steps=500)
    result = compared(capsys, "runs")
    rows = [(group["scored"], group["left_out"], group["iqm"]) for group in result["groups"]]
    assert rows == [(5, {}, 12), (3, {"failed": 2}, 3), (1, {}, 1)]
    assert "lr=0.1" in result["groups"][0]["method"]
    assert result["improvements"][0]["probability"] == 1
    for caveat in ("seed 1, is failed", "Too few seeds", "Budgets are unequal"):
        assert caveat in " ".join(result["notes"])
    files = {file.name for file in Path("comparison").iterdir()}
    assert {"scores.csv", "curves.png", "curves.pdf", "scores.pdf", "report.html"} <= files
    assert not re.search(r'(src|href)="(?!data:)', Path("comparison/report.html").read_text())


def test_raw_scores_of_different_environments_are_never_pooled(capsys):
    for env, scale in (("cartpole", 1000), ("routing", 1)):
        for seed in range(2):
            write_run(scale * (2 + seed), f"seed={seed}", "agent.lr=0.1", env=env)
            write_run(scale * seed, f"seed={seed}", "agent.lr=0.2", env=env)
    iqms = [group["iqm"] for group in compared(capsys, "runs")["groups"]]
    assert iqms == pytest.approx([2500, 500, 2.5, 0.5, 5 / 6, 1 / 6])


def test_a_users_text_stays_text():
    write_run(1, "agent.name='=<script>$x^$'")
    assert main(["compare", "runs"]) == 0
    assert "<script>" not in Path("comparison/report.html").read_text()
    (row,) = csv.DictReader(Path("comparison/scores.csv").read_text().splitlines())
    assert row["method"] == "'=<script>$x^$"


def test_an_mlflow_experiment_compares_as_its_folders_do(mlflow, capsys):
    for seed in range(2):
        rlplat.train(
            short_run(
                "ppo", "cartpole", f"seed={seed}", "tracking.experiment=it's", folder=f"runs/{seed}"
            )
        )
    assert compared(capsys, "--experiment", "it's") == compared(capsys, "runs")
