import os
from pathlib import Path

import pytest
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from support.commands import short_run

import rlplat
from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked
from rlplat.tracking import store


def stored_uri(uri):
    app = App(["agent=ppo", "env=cartpole", f"tracking.uri={uri}"])
    return checked(app.compose_run()[0]).tracking.uri


def test_a_run_is_tracked_in_a_plugins_store(mlflow, monkeypatch):
    from mlflow.tracking._tracking_service.utils import _tracking_store_registry as registry

    def build(store_uri, artifact_uri):
        return SqlAlchemyStore(f"sqlite:///{Path.cwd()}/mlflow.db", Path.cwd().as_uri())

    monkeypatch.setitem(registry._registry, "vault", build)  # as its entry point would
    summary = rlplat.train(short_run("ppo", "Cue", "tracking.uri=vault://team/runs"))
    assert mlflow.get_run(summary["mlflow_run_id"]).info.status == "FINISHED"


@pytest.mark.parametrize("uri", ["vault://team/runs", "mlruns", "file:///runs", "httpx://host"])
def test_a_folder_or_a_store_without_its_plugin_is_refused(uri):
    with pytest.raises(Refusal, match="is not a database or a server"):
        stored_uri(uri)


@pytest.mark.parametrize(
    "uri",
    [
        "https://hunter2@example.org",
        "postgresql://hunter2:hunter2@example.org/db",
        "mysql+pymysql://example.org/db?ssl_key=hunter2",
    ],
)
def test_a_uris_login_and_query_are_not_stored_and_come_back_to_connect(uri):
    stored = stored_uri(uri)
    assert "hunter2" not in stored
    assert store.address(stored) == uri
    del os.environ["RLPLAT_TRACKING_SECRET"]
    os.environ["MLFLOW_TRACKING_URI"] = uri
    assert store.address(stored) == uri


@pytest.mark.parametrize("stored", ["postgresql://***@host/db", "postgresql://me:***@host/db"])
def test_a_login_comes_back_from_mlflows_own_variables(stored):
    os.environ |= {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": "p@ss"}
    assert store.address(stored) == "postgresql://me:p%40ss@host/db"


def test_a_servers_uri_stays_in_its_variable_and_a_files_place_is_stored():
    os.environ |= {"SERVER": "https://example.org/hunter2", "FILE": "sqlite:///runs.db"}
    assert stored_uri("${oc.env:SERVER}") == "${oc.env:SERVER}"
    assert store.address("${oc.env:SERVER}") == "https://example.org/hunter2"
    assert stored_uri("${oc.env:FILE}") == f"sqlite:///{Path.cwd()}/runs.db"
