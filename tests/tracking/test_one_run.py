"""A run folder is one MLflow run, and one bad item blocks no other."""

import json
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from support.agents import configure

from rlplat.results.comparison import read_experiment
from rlplat.storage import checkpoints
from rlplat.storage.atomic import read_json, write_json
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.record import Record
from rlplat.sweeps.sweep import Sweep
from rlplat.tracking import store
from rlplat.tracking.tracker import Tracker
from rlplat.tracking.uri import resolve

PARENT = "mlflow.parentRunId"


def session(path, steps, value=1.0, names=("x",), params=None, tags=None):
    """What a run does with its tracker, from its start or a resume to its end."""
    folder = RunFolder(path)
    folder.path.mkdir(parents=True, exist_ok=True)
    tracker = Tracker(folder, resolve(None), "rlplat")
    folder.summary.unlink(missing_ok=True)
    tags = {"mlflow.runName": "ours", "group": "ours"} | (tags or {})
    tracker.start(
        {"agent.name": "ppo", "total_steps": max(steps)} | (params or {}),
        tags | read_json(folder.origin).get("tags", {}),
    )
    for step in steps:
        tracker.log(step, step, dict.fromkeys(names, value))
    checkpoints.write({"tracking": tracker.identity()}, folder.last)
    tracker.upload(folder.last)
    return tracker.conclude({"status": "finished", "mlflow_run_id": None})["mlflow_run_id"]


def curve(mlflow, run_id, name="x"):
    return sorted((m.step, m.value) for m in mlflow.get_metric_history(run_id, name))


def runs(mlflow):
    return mlflow.search_runs([mlflow.get_experiment_by_name("rlplat").experiment_id])


@pytest.mark.parametrize(
    ("text", "also_gone"),
    [
        ('{"params": {"agent', []),
        ("", ["summary.json"]),
        ('{"run_id": 5}', ["checkpoints/last.ckpt"]),
        (None, ["summary.json", "checkpoints/last.ckpt"]),
        (None, ["metrics.jsonl"]),
    ],
)
def test_the_same_run_goes_on_without_its_tracking_file(mlflow, messages, text, also_gone):
    first = session("it's", [1, 2, 3])
    for name in ("tracking.json", *also_gone):
        Path("it's", name).unlink()
    if text is not None:
        Path("it's/tracking.json").write_text(text)
    assert session("it's", [3, 4], 2.0) == first
    (run,) = runs(mlflow)
    assert curve(mlflow, first) == [(1, 1), (2, 1), (3, 1), (4, 2)]
    assert (run.data.params["total_steps"], run.data.tags["resumed.total_steps"]) == ("3", "4")
    assert "tracking.json" in messages.text


@pytest.mark.parametrize("damage", ["gone", "cut", "garbage"])
def test_a_damaged_metrics_file_neither_stalls_delivery_nor_doubles_a_metric(mlflow, damage):
    first, file = session("run", [1, 2, 3]), Path("run/metrics.jsonl")
    garbage = b'\xff\x00\n5\n{"step": 1}\n{"step":0,"seconds":0,"time":0,"metrics":{"y":"a"}}\n'
    left = {"gone": b"", "cut": file.read_bytes()[:100], "garbage": file.read_bytes() + garbage}
    file.write_bytes(left[damage])
    session("run", [3, 4, 5], 2.0)
    assert curve(mlflow, first) == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)]


@pytest.mark.parametrize("order", [("run", "copy"), ("copy", "run")])
def test_a_copy_gets_a_run_of_its_own_whichever_is_resumed_first(mlflow, order):
    first, values = session("run", [1]), {"run": 2.0, "copy": 3.0}
    shutil.copytree("run", "copy")
    ids = {name: session(name, [2], values[name]) for name in order}
    assert ids["run"] == first
    assert mlflow.get_run(ids["copy"]).data.tags["copied_from"] == first
    for name, value in values.items():
        assert curve(mlflow, ids[name]) == [(1, 1), (2, value)]
    assert session("copy", [3]) == ids["copy"]


def test_a_moved_folder_keeps_its_run_and_a_copy_that_cannot_see_it_gets_another(mlflow):
    first = session("run", [1])
    shutil.copytree("run", "far")
    Path("run").rename("moved")
    assert session("moved", [2], 2.0) == first
    assert mlflow.get_run(first).data.tags["folder"] == str(Path("moved").absolute())
    assert mlflow.get_run(session("far", [2], 3.0)).data.tags["copied_from"] == first
    assert curve(mlflow, first) == [(1, 1), (2, 2)]


def test_deleted_runs_stay_deleted_when_their_experiments_name_is_used_again(mlflow):
    one, other = session("a", [1]), session("b", [1])
    mlflow.delete_run(one)
    mlflow.delete_experiment(mlflow.get_run(other).info.experiment_id)
    new = session("c", [1])
    Tracker(RunFolder("a"), resolve(None), "rlplat").close("finished")
    assert [run.place for run in read_experiment("rlplat")] == [new]


def test_a_name_and_tags_that_were_edited_in_mlflow_are_kept(mlflow):
    first = session("run", [1], tags={"host": "a", "note": "ours"})
    mlflow.update_run(first, name="theirs")
    mlflow.set_tag(first, "group", "theirs")
    mlflow.delete_tag(first, "note")
    session("run", [2], tags={"host": "b", "note": "ours", "group": "longer"})
    run = mlflow.get_run(first)
    kept = [run.data.tags.get(key) for key in ("group", "note", "host")]
    assert (run.info.run_name, kept) == ("theirs", ["theirs", None, "b"])


def test_names_that_mlflow_refuses_arrive_apart_from_each_other(mlflow, messages):
    names = ["kl(old|new)", "kl(old,new)", "kl_old_new_", "../up", "a//b", "", "n" * 300]
    odd = dict.fromkeys(names, "\udc80")
    run = mlflow.get_run(session("run", [1], names=names, params=odd, tags=odd))
    assert len(run.data.metrics) == len(names)
    for part in (run.data.params, run.data.tags):
        assert list(part.values()).count("\\udc80") == len(names)
    assert run.info.status == "FINISHED"
    assert "kl(old|new)" in messages.text


def test_an_item_that_the_store_refuses_blocks_no_other(mlflow, messages):
    session("run", [1])
    ledger = read_json(Path("run/tracking.json"))
    ledger["params"] |= {"../bad": "1", "good": "2"}
    write_json(Path("run/tracking.json"), ledger)
    run = mlflow.get_run(session("run", [2]))
    assert (run.data.params["good"], len(curve(mlflow, run.info.run_id))) == ("2", 2)
    assert "MLflow refuses ../bad" in messages.text


def test_an_unwritable_artifact_root_holds_up_only_the_artifacts(mlflow, messages):
    Path("mlartifacts").touch()
    run = mlflow.get_run(session("run", [1]))
    assert (run.info.status, run.data.metrics) == ("FINISHED", {"x": 1})
    assert "checkpoints/last.ckpt" in messages.text
    Path("mlartifacts").unlink()
    Tracker(RunFolder("run"), resolve(None), "rlplat").close("finished")
    assert mlflow.list_artifacts(run.info.run_id, "checkpoints")


@pytest.mark.parametrize("name", ["a%20b", "what?", "a#b"])
def test_a_folders_name_is_never_read_as_part_of_a_url(name, empty_store, tmp_path, monkeypatch):
    Path(name).mkdir()
    monkeypatch.chdir(name)
    shutil.copy(empty_store, "mlflow.db")
    run_id = session(name, [1])
    fetched = store.download_run(resolve(None), run_id, tmp_path / name)
    assert checkpoints.read(RunFolder(fetched).last)["tracking"]["run_id"] == run_id
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert Path("mlartifacts", run_id).is_dir()


def conduct(path, train=False):
    sweep = Sweep(RunFolder(path), read_json(Path(path, "sweep.json")))
    sweep.manifest["tracking"]["uri"] = resolve(None)
    record = Record(sweep)
    for job in sweep.jobs if train else ():
        sweep.ready(job, 1)
        session(job.folder.path, [1])
    record.close("finished", report=True)
    return sweep.parent_run_id


def children(mlflow, parent):
    found = [run for run in runs(mlflow) if run.data.tags.get(PARENT) == parent]
    assert all(run.info.status == "FINISHED" and run.data.metrics for run in found)
    return {run.info.run_name: run.info.run_id for run in found}


@pytest.fixture
def parent(mlflow):
    manifest = {"arguments": [], "working_folder": ".", "jobs": []}
    manifest["tracking"] = {"uri": resolve(None), "experiment": "rlplat"}
    sweep = Sweep(RunFolder("sweep"), manifest)
    for name in "ab":
        sweep.add(name, configure("ppo", "cartpole"), name, {})
    sweep.save()
    return conduct("sweep", train=True)


def test_a_sweep_delivers_all_its_jobs_to_an_empty_store(parent, empty_store, monkeypatch):
    other = f"sqlite:///{shutil.copy(empty_store, 'other.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", other)
    Path("sweep/b/tracking.json").unlink()
    new = conduct("sweep")
    assert children(store.connect(resolve(None)), new).keys() == {"a", "b"}
    assert json.loads(Path("sweep/a/origin.json").read_text())["tags"][PARENT] == new


@pytest.mark.parametrize("original", ["sweep", "moved"])
def test_a_copied_sweep_takes_no_job_from_the_first(parent, mlflow, original):
    jobs = children(mlflow, parent)
    shutil.copytree("sweep", "copy")
    Path("sweep").rename(original)
    Path(original, "tracking.json").unlink()
    assert conduct(original) == parent
    copied = children(mlflow, conduct("copy"))
    assert children(mlflow, parent) == jobs
    assert copied.keys() == jobs.keys()
    assert len(runs(mlflow)) == 6


def test_a_silent_server_holds_up_neither_a_signal_nor_a_hurried_end(tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    with socket.create_server(("127.0.0.1", 0)) as server:
        uri = f"http://127.0.0.1:{server.getsockname()[1]}"
        tracker, began = Tracker(RunFolder(tmp_path), uri, "rlplat"), time.monotonic()
        before = signal.signal(signal.SIGUSR1, stop)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGUSR1]).start()
        with pytest.raises(KeyboardInterrupt):
            tracker.start({"seed": 0}, {})
        signal.signal(signal.SIGUSR1, before)
        ending = threading.Thread(target=tracker.conclude, args=({"status": "interrupted"}, 0.1))
        ending.start()
        ending.join()
        assert time.monotonic() - began < 10
    assert tracker.owes_something()
