"""Keeps a stored run from choosing where the user's MLflow credentials go."""

import os

from rlplat.storage import approvals
from rlplat.tracking.uri import database_of, resolve

CREDENTIALS = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_AUTH")
"""MLflow sends these to whichever server it is given."""


def is_strange_server(uri: str | None) -> bool:
    """Whether a stored `tracking.uri` would take this user's credentials where they never went."""
    if not uri or database_of(uri) or not any(map(os.environ.get, CREDENTIALS)):
        return False
    is_known = uri == resolve(None) or approvals.is_approved("server", uri)
    return not (is_known or approvals.current().everything)
