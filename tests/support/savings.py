"""Work that libraries repeat for every run, and that no test looks at."""

import functools
import os
import sqlite3

from lightning.fabric.utilities import registry
from sqlalchemy import Engine, event
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.util import LRUCache

import rlplat.tracking.store  # noqa: F401  It sets what MLflow reads as it is imported.
from support import composing

_statements = LRUCache(2000)


def _on_connect(connection, _):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


def _share_statements(connection):
    if connection.dialect.name == "sqlite":
        connection.execution_options(compiled_cache=_statements)


def apply():
    from mlflow.store.db import utils

    composing.remember()
    registry.entry_points = functools.cache(registry.entry_points)  # read by every Trainer
    utils._get_latest_schema_revision = functools.cache(utils._get_latest_schema_revision)

    # Each test has a store of its own, for which SQLAlchemy would compile every statement again.
    SQLiteDialect_pysqlite.__eq__ = lambda one, other: type(one) is type(other)
    SQLiteDialect_pysqlite.__hash__ = lambda dialect: hash(type(dialect))
    event.listen(Engine, "engine_connect", _share_statements)

    # Only a power cut could tell, and no kill.
    os.fsync = os.fstat
    event.listen(Engine, "connect", _on_connect)
