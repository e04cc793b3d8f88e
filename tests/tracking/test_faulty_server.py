"""No metric is lost to a real MLflow server whose answers go wrong for a while."""

import contextlib
import itertools
import json
import shutil
import sqlite3
import uuid
from pathlib import Path

import pytest
from support.proxy import faulty_proxy
from support.server import mlflow_server

from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.results.comparison import read_experiment
from rlplat.storage.folder import RunFolder
from rlplat.tracking import store, ui
from rlplat.tracking.journal import Journal
from rlplat.tracking.results import log_result
from rlplat.tracking.tracker import Tracker

DATABASE_ERROR = 400, "BAD_REQUEST", "QueuePool limit of size 5 overflow 10 reached"
TOO_MANY = 429, "REQUEST_LIMIT_EXCEEDED", "Slow down"
PARAMS = {"agent.name": "ppo", "env.name": "gym", "seed": 0, "total_steps": 50}


@pytest.fixture(scope="module")
def port(empty_store, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), ui.free_port(0)
    with contextlib.ExitStack() as stack:
        with contextlib.chdir(folder):
            stack.enter_context(mlflow_server(Path(shutil.copy(empty_store, folder)), port))
        yield port


@pytest.fixture
def proxy(port):
    with faulty_proxy(port) as proxy:
        proxy.experiment = uuid.uuid4().hex
        yield proxy


def write_metrics(names, steps):
    Path("run").mkdir(exist_ok=True)
    journal = Journal(RunFolder("run").metrics)
    for step in steps:
        journal.append(step, step, dict.fromkeys(names, float(step)))


def deliver(proxy, patience=None):
    """As the end of a run does, or a resume of one that has ended."""
    tracker = Tracker(RunFolder("run"), proxy.uri, proxy.experiment)
    tracker.add_params(PARAMS)
    tracker.close("finished", patience)
    return tracker


def steps_of(proxy, tracker, name):
    history = store.connect(proxy.uri).get_metric_history(tracker.run_id, name)
    return sorted(metric.step for metric in history)


def metrics_in(path, body):
    return json.loads(body).get("metrics", []) if path.endswith("/log-batch") else []


def test_a_metric_that_meets_a_database_error_is_still_owed_and_holds_up_no_other(proxy):
    def fault(path, body):
        return DATABASE_ERROR if any(x["key"] == "b" for x in metrics_in(path, body)) else None

    write_metrics("abc", range(10))
    deliver(proxy)
    proxy.fault = fault
    for steps in (range(10, 400), range(400, 410)):
        write_metrics("abc", steps)
        tracker = deliver(proxy)
        assert steps_of(proxy, tracker, "c") == list(range(steps.stop))
    assert steps_of(proxy, tracker, "b") == list(range(10))

    sent = []
    proxy.fault = lambda path, body: sent.extend(metrics_in(path, body))
    write_metrics("abc", [410])
    assert not deliver(proxy).owes_something()
    assert steps_of(proxy, tracker, "b") == list(range(411))
    assert len(sent) == 400 + 3


def test_a_param_that_meets_a_database_error_is_still_owed(proxy):
    proxy.fault = lambda _, body: DATABASE_ERROR if b"total_steps" in body else None
    write_metrics("a", [1])
    tracker = deliver(proxy)
    assert tracker.owes_something()
    assert "seed" in store.connect(proxy.uri).get_run(tracker.run_id).data.params
    proxy.fault = lambda *_: None
    deliver(proxy)
    assert "total_steps" in store.connect(proxy.uri).get_run(tracker.run_id).data.params


@pytest.mark.slow
def test_a_rate_limit_slows_delivery_and_no_batch_is_sent_twice(proxy):
    turns, accepted = itertools.cycle([None, None, TOO_MANY]), []

    def fault(path, body):
        if not (metrics := metrics_in(path, body)):
            return None
        return next(turns) or accepted.extend(metrics)

    proxy.fault = fault
    write_metrics("abcde", range(500))
    tracker = deliver(proxy)
    assert steps_of(proxy, tracker, "e") == list(range(500))
    assert len(accepted) == 5 * 500
    assert not tracker.owes_something()


def test_reading_an_experiment_outlasts_a_rate_limit(proxy):
    write_metrics(["eval/return", "perf/train_seconds"], [25, 50])
    deliver(proxy)
    turns = itertools.cycle([TOO_MANY, None])
    proxy.fault = lambda *_: next(turns)
    (run,) = read_experiment(proxy.experiment, proxy.uri)
    assert run.score == 50


def test_a_result_that_trained_nothing_outlasts_a_rate_limit(proxy):
    turns = itertools.cycle([TOO_MANY, None])
    proxy.fault = lambda path, _: next(turns) if path.endswith("/log-batch") else None
    run_id = log_result(proxy.uri, proxy.experiment, "cup", {}, {"elo": 7.0}, [], True)
    assert store.connect(proxy.uri).get_run(run_id).data.metrics == {"elo": 7}


def test_the_servers_reason_for_making_no_experiment_is_shown(proxy, messages):
    denied = 403, "PERMISSION_DENIED", "Only an admin may add experiments"
    proxy.fault = lambda path, _: denied if path.endswith("/experiments/create") else None
    write_metrics("a", [1])
    assert deliver(proxy).owes_something()
    assert "Only an admin may add experiments" in messages.text


def test_databricks_is_refused_an_experiment_that_is_no_path(messages):
    assert main(["doctor", "agent=ppo", "env=cartpole", "tracking.uri=databricks"]) == 2
    assert "tracking.experiment=/Users/YOUR_LOGIN/rlplat" in messages.text


def test_an_experiment_is_found_among_more_than_a_page_of_them(mlflow):
    mlflow.create_experiment("oldest")
    with contextlib.closing(sqlite3.connect("mlflow.db")) as database, database:
        database.executemany(
            "INSERT INTO experiments (name, lifecycle_stage, creation_time) VALUES (?, ?, ?)",
            [(f"newer {number}", "active", 2**62) for number in range(1000)],
        )
    with pytest.raises(Refusal, match="The experiment oldest has no rlplat runs"):
        read_experiment("oldest")


def test_no_file_from_outside_a_run_folder_is_sent(proxy):
    write_metrics("a", [1])
    deliver(proxy)
    Path("disk").mkdir()
    for name in ("private.txt", "disk/last.ckpt"):
        Path(name).write_text("content")
    Path("run/link.txt").symlink_to(Path("private.txt").absolute())
    Path("run/checkpoints").symlink_to(Path("disk").absolute())
    ledger = json.loads(Path("run/tracking.json").read_text())
    ledger["files"] = ["../private.txt", "link.txt", "checkpoints/last.ckpt"]
    Path("run/tracking.json").write_text(json.dumps(ledger))
    tracker = deliver(proxy)
    sent = store.connect(proxy.uri).list_artifacts(tracker.run_id)
    assert [file.path for file in sent] == ["checkpoints"]
    assert not tracker.owes_something()


def test_a_run_that_is_delivered_late_can_be_fetched_with_its_code(proxy):
    names = ["checkpoints/last.ckpt", "code/1/lab/maze.py"]
    for name in (*names, "checkpoints/best_7.ckpt"):
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text("content")
    run_id = deliver(proxy).run_id
    assert len(store.connect(proxy.uri).list_artifacts(run_id, "checkpoints")) == 2
    Path("fetched").mkdir()
    fetched = store.download_run(proxy.uri, run_id, Path("fetched"))
    assert sorted(str(x.relative_to(fetched)) for x in fetched.rglob("*.*")) == names
