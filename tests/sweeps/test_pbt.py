import contextlib
import csv
import itertools
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest
import torch
from support.commands import (
    Command,
    eventually,
    same_weights,
    saved,
    short_run,
    summary,
    sweep,
)
from support.learners import Learners

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.runs import launch
from rlplat.runs.compose import App
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.grid import master_of
from rlplat.sweeps.pbt.handover import extend, take_over
from rlplat.sweeps.pbt.population import PopulationRanges
from rlplat.sweeps.repair import open_sweep, revive_jobs
from rlplat.sweeps.sweep import Job
from rlplat.tracking import curves, store

PBT = ["hydra/sweeper=pbt", "hydra.sweeper.population=3", "hydra.sweeper.every=100"]
LR = "agent.lr=tag(log,interval(1e-4,1e-1))"
SETTINGS = ["total_steps=300", "checkpoint.every=50", "agent.prioritised=true"]
STUMBLE = "callbacks.stumble={_target_:support.stumbling.Stumble,member:${hydra:job.num}}"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_store):
    """A population that lost member 1 in its first round, and was itself killed in its second."""
    folder = tmp_path_factory.mktemp("population")
    shutil.copy(empty_store, folder / "mlflow.db")
    with contextlib.chdir(folder), own_state(folder / "sweep"):
        for name in ("1-100.kill", "1-200.hold"):
            Path(name).touch()
        ranges = [LR, "agent.gamma=0.8,0.9,0.99", "agent.epsilon=interval(0.1,0.9)"]
        more = [STUMBLE, "hardware.parallel_jobs=1", f"tracking.uri=sqlite:///{folder}/mlflow.db"]
        running = sweep("dqn", "cartpole", *PBT, *ranges, *SETTINGS, *more)
        running.until(lambda: not Path("1-200.hold").exists())
        running.signal(signal.SIGKILL)
        running.wait(-9)
        eventually(lambda: is_idle("sweep/1"), 10)
        assert "5 of 9 jobs to run" in Command("resume", "sweep").wait()
    return folder / "sweep"


def own_state(population):
    """Where it is recorded that this user started it."""
    return mock.patch.dict(os.environ, XDG_STATE_HOME=str(population.parent / "state"))


def is_idle(path):
    with contextlib.suppress(Refusal), RunFolder(path).locked():
        return True
    return False


def rounds_of(folder):
    return [each["members"] for each in read_json(folder / "sweep.json")["rounds"]]


def schedules_in(folder):
    return RunFolder(folder).read_config()["agent"]["schedules"]


@pytest.mark.slow
def test_a_member_that_fails_takes_the_state_of_the_best(finished):
    first, second, _ = rounds_of(finished)
    assert first[1]["score"] is None
    parent = first[second[1]["parent"]]
    assert parent["score"] == max(first[0]["score"], first[2]["score"])
    assert all(x != parent["values"][name] for name, x in second[1]["values"].items())
    assert [summary(finished / str(n))["status"] for n in range(3)] == ["finished"] * 3


@pytest.mark.slow
def test_one_run_with_a_members_schedule_has_its_very_weights(finished, mlflow):
    number = next(n for n in range(3) if len(schedules_in(finished / str(n))["lr"]) > 1)
    lines = [
        f"agent.schedules.{name}={x}" for name, x in schedules_in(finished / str(number)).items()
    ]
    rlplat.train(short_run("dqn", "cartpole", *SETTINGS, *lines))
    assert same_weights("run", finished / str(number))
    assert saved()["learners"][""]["lr/main"] == rounds_of(finished)[-1][number]["values"]["lr"]

    scores = [member["score"] for member in rounds_of(finished)[-1]]
    best = [f"--config-dir={finished}", "--config-name=best", "hydra.run.dir=best"]
    rlplat.train([*best, "hardware.threads=1", "hardware.num_workers=0", "hardware.device=cpu"])
    assert same_weights("best", finished / str(scores.index(max(scores))))


@pytest.mark.slow
def test_mlflow_has_a_run_for_each_member_with_each_point_once(finished):
    client = store.connect(f"sqlite:///{finished.parent}/mlflow.db")
    runs = {run.info.run_name: run for run in client.search_runs(["1"])}
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 4
    rounds = rounds_of(finished)
    for number in range(3):
        run, points = runs[f"member={number}"], curves.read(finished / f"{number}/metrics.jsonl")[0]
        logged = {}
        for name in ("eval/return", "train/lr", "schedule/gamma"):
            history = client.get_metric_history(run.info.run_id, name)
            logged[name] = sorted((x.step, x.value) for x in history)
            assert logged[name] == [(x.step, x.value) for x in points if x.name == name]
            assert len(dict(logged[name])) == len(history)
        scores = [each[number]["score"] for each in rounds]
        assert [x for _, x in logged["eval/return"]] == [x for x in scores if x is not None]
        for index, each in enumerate(rounds):
            rates = {x for step, x in logged["train/lr"] if 5 < step - 100 * index < 100}
            assert rates == {each[number]["values"]["lr"]}
        kept = Path(run.info.artifact_uri.removeprefix("file://"))
        best = "checkpoints/best.ckpt"
        assert (kept / best).read_bytes() == (finished / str(number) / best).read_bytes()
        assert schedules_in(kept) == schedules_in(finished / str(number))
    artifacts = client.list_artifacts(runs["sweep sweep"].info.run_id, "report")
    assert {"report/lineage.png", "report/schedule.png"} <= {x.path for x in artifacts}


@pytest.mark.slow
def test_the_report_has_the_winners_line_and_its_schedule(finished):
    with (finished / "report/lineage.csv").open() as file:
        line = [row for row in csv.DictReader(file) if row["winning_line"] == "True"]
    assert [row["end"] for row in line] == ["100", "200", "300"]
    assert all(one["member"] == other["parent"] for one, other in itertools.pairwise(line))
    assert float(line[-1]["score"]) == max(x["score"] for x in rounds_of(finished)[-1])
    page = (finished / "report/population.html").read_text()
    assert f"agent.schedules.lr=[[0,{line[0]['agent.lr']}]" in page
    assert "Member 1 failed" in page
    methods = set(rlplat.load_runs(finished).method)
    assert methods == {f"dqn member={number}" for number in range(3)}


@pytest.fixture(scope="module")
def longer(finished):
    """The ranges of a resume that asks for one more round."""
    app = App([*read_json(finished / "sweep.json")["arguments"], "total_steps=400"])
    return PopulationRanges(app, master_of(app, RunFolder(finished)))


def copy_here(finished):
    shutil.rmtree("sweep", ignore_errors=True)
    shutil.copytree(finished, "sweep", ignore=shutil.ignore_patterns("report"))


@pytest.mark.slow
def test_a_resume_restores_damaged_members_and_waits_for_one_in_use(finished, longer):
    def resumed():
        longer.reopen(opened := open_sweep(RunFolder("sweep")))
        return longer.schedule(opened, revive_jobs(opened, []))

    copy_here(finished)
    Path("sweep/1/config.yaml").write_text("agent: [}")
    with RunFolder("sweep/0").locked():
        population = resumed()
    assert population.next_job() is None
    assert rounds_of(Path("sweep")) == rounds_of(finished)

    shutil.rmtree("sweep/2")
    assert resumed().next_job().name == "member=2"
    for number in "12":
        assert schedules_in(Path("sweep", number)) == schedules_in(finished / number)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_handover_may_be_killed_before_any_of_its_writes(finished, longer, monkeypatch):
    replace = Path.replace

    def hand_over(writes):
        copy_here(finished)
        RunFolder("sweep/2").save_failure("It died.")
        counter = itertools.count()

        def doomed(*arguments):
            if next(counter) == writes:
                raise Killed
            return replace(*arguments)

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Path, "replace", doomed)
            longer.schedule(open_sweep(RunFolder("sweep")), []).next_job()
        longer.reopen(opened := open_sweep(RunFolder("sweep")))
        longer.schedule(opened, [job for job in opened.jobs if not job.summary]).next_job()
        settings = [launch.resumed_config(job.folder, []).to_dict() for job in opened.jobs]
        assert not any(job.summary for job in opened.jobs)
        return next(counter), (rounds_of(Path("sweep")), settings)

    count, expected = hand_over(None)
    parent = finished / str(expected[0][-1][2]["parent"])
    assert count > 10
    for writes in range(count):
        assert hand_over(writes)[1] == expected
        assert same_weights("sweep/2", parent)
        ours, theirs = saved("sweep/2"), saved(parent)
        assert all(
            torch.equal(x, ours["learners"][""][key])
            for key, x in theirs["learners"][""].items()
            if torch.is_tensor(x)
        )
        assert all(Path("sweep/2/checkpoints/replay", x).exists() for x in theirs["replay_files"])
        assert ours["tracking"]["token"] == read_json(Path("sweep/2/tracking.json"))["token"]


@pytest.mark.slow
def test_an_heir_goes_on_from_the_state_and_replay_of_each_of_its_parents_learners(mlflow):
    def train(folder, steps, rates):
        settings = ["hardware.learners=2", f"total_steps={steps}", f"agent.schedules.lr={rates}"]
        settings += ["agent.epsilon_steps=100"]
        Learners("train", *short_run("dqn", "cartpole", *settings, folder=folder)).wait()

    rates = [[0, 0.01], [59, 0.01], [60, 0.1]]
    train("parent", 60, rates[:1])
    parent, heir = (Job(name, RunFolder(name)) for name in ("parent", "heir"))
    heir.folder.create(parent.folder.adopt(parent.settings))
    take_over(heir, parent, {"lr": rates})
    extend(heir, 120, asynchronous=False)
    shutil.rmtree("parent")
    Learners("resume", "heir").wait()
    train("run", 120, rates)
    assert summary("heir")["resumed_from_step"] >= 60 and same_weights("heir", "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("hydra.sweeper.population=4", "has 3 members"),
        ("total_steps=250", "Try total_steps=300 or more"),
        ("eval.metric=length", "has been chosen by return"),
        ("seed=1,2", "total_steps=N"),
    ],
)
def test_a_resume_refuses_what_would_make_it_another_population(finished, override, words, capsys):
    before = (finished / "sweep.json").read_text()
    with own_state(finished):
        assert main(["resume", str(finished), override]) == 2
    assert words in " ".join(capsys.readouterr().err.split())
    assert (finished / "sweep.json").read_text() == before


def ranges_of(*arguments):
    settings = [*PBT, "agent=ppo", "env=cartpole", "hydra.sweeper.every=2000", *arguments]
    app = App(["-m", *settings])
    return PopulationRanges(app, master_of(app))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["agent.epochs=2,4"], r"agent.epochs cannot change(.|\n)*can: clip, entropy_coef"),
        ([LR, "seed=1,2"], "seed cannot change during a run"),
        ([LR, "agent.adam_eps=${agent.lr}"], "agent.adam_eps follows a range, and cannot"),
        ([LR, "agent.schedules.lr=[[0,0.1]]"], "Set agent.schedules.lr=null"),
        ([LR, "callbacks=early_stopping"], "callbacks.early_stopping would stop some"),
        ([LR, "hydra.sweeper.every=100"], "less than one rollout"),
        ([LR, "total_steps=3000"], "no room for two rounds"),
    ],
)
def test_what_a_population_cannot_honour_is_refused(arguments, words):
    with pytest.raises(Refusal, match=words):
        ranges_of(*arguments).extremes()


def test_a_setting_that_follows_a_range_is_scheduled_with_it():
    ranges = ranges_of("agent.clip=interval(0.1,0.4)", "agent.value_coef=${agent.clip}")
    assert ranges.complete({"clip": 0.25}, 0) == {"clip": 0.25, "value_coef": 0.25}
    assert ranges.ends_after(95_000) == [97_000, 100_000]
