"""What released versions wrote, laid out in the working folder as if it had been written there."""

import contextlib
import json
import lzma
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import torch

from rlplat.cli.main import main
from rlplat.experience.batches import as_trajectory
from rlplat.experience.players import row_layout
from rlplat.learning.policies import policies_of
from rlplat.results.policy import open_saved
from rlplat.spec import allocate
from rlplat.tracking import store

STORAGE = Path(__file__).parents[1] / "storage"


def lay_out(source, written_in):
    """Copies a stored working folder, and gives a client of its MLflow store."""
    here = Path.cwd()
    shutil.copytree(source, here, dirs_exist_ok=True)
    Path("artifacts").rename("mlartifacts")
    for file in [*here.rglob("*.json"), *here.rglob("*.yaml")]:
        file.write_text(file.read_text().replace(written_in, str(here)))
    database = here / "mlflow.db"
    database.write_bytes(lzma.decompress(Path("store.sqlite.xz").read_bytes()))
    places = {"experiments": "artifact_location", "runs": "artifact_uri"}
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        for table, column in (places | {"params": "value", "tags": "value"}).items():
            moved = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            connection.execute(moved, (written_in, str(here)))
    return store.connect(f"sqlite:///{database}")


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def outputs_of(run):
    """Each policy's action scores, and its loss, which also needs its other networks."""
    numbers = []
    for policy in policies_of(open_saved(run).algorithm).values():
        algorithm = policy.algorithm
        rows = allocate(row_layout(algorithm, 3, 1))
        rows.pop("log_prob", None)
        for name, array in rows.items():
            if name in ("alive", "valid"):
                array.fill(True)
            elif name.startswith(("obs/", "state")) and array.dtype.kind == "f":
                array[:] = 3 * np.sin(np.arange(array.size)).reshape(array.shape)
            elif name.startswith("obs/") and array.dtype == np.uint8:
                array[:] = np.arange(array.size).reshape(array.shape) % 7
        batch = as_trajectory(rows, torch.device("cpu"))
        torch.manual_seed(0)
        numbers += algorithm.network(batch).scores["action"].flatten().tolist()
        numbers.append(algorithm(batch).total.item())
    return numbers


def changed_settings(run):
    return [key for key in run.data.tags if key.startswith(("resumed.agent.", "resumed.env."))]
