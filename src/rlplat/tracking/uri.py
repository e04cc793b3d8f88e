"""Tracking URIs. A password is taken out as soon as it is seen, and put back only to connect."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from rlplat.errors import Refusal

HIDDEN = "***"
SECRET = "RLPLAT_TRACKING_SECRET"
"""The variable that carries the whole URI, so that a sweep's jobs have it and no file does."""
SQLITE = "sqlite:///"
_PASSWORDS = (
    re.compile(r"(://[^/:@\s]*:)(\S+)(?=@)"),
    re.compile(r"([?&](?:password|pwd)=)([^&\s]+)"),
)
_SCHEMES = ("sqlite", "http", "https", "postgresql", "mysql", "mssql", "databricks")


def redact(text: str) -> str:
    for pattern in _PASSWORDS:
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


def hide_password(uri: str) -> str:
    if redact(uri) != uri:
        os.environ[SECRET] = uri
    return redact(uri)


def reveal(uri: str) -> str:
    """The URI to connect with, from whichever variable knows the password."""
    if HIDDEN not in uri:
        return uri
    for name in (SECRET, "MLFLOW_TRACKING_URI"):
        if redact(os.environ.get(name, "")) == uri:
            return os.environ[name]
    return uri.replace(HIDDEN, quote(os.environ.get("MLFLOW_TRACKING_PASSWORD", HIDDEN), safe="*"))


def scrub(text: str, uri: str) -> str:
    """A library's message, without the password of `uri` in any form."""
    for pattern in _PASSWORDS:
        for _, password in pattern.findall(reveal(uri)):
            text = text.replace(password, HIDDEN).replace(unquote(password), HIDDEN)
    return redact(text)


def query_of(uri: str) -> str:
    """Options such as `?timeout=5`. Any other question mark is part of a name."""
    found = re.search(r"\?\w+=[^/?]*$", uri)
    return found[0] if found else ""


def database_of(uri: str) -> Path | None:
    """Its path stands in the URI as it is, with no escapes."""
    path = uri.removeprefix(SQLITE).removesuffix(query_of(uri))
    return Path(path) if uri.startswith(SQLITE) else None


def resolve(uri: str | None) -> str:
    """The store that a run will use, in a form that holds from any folder and can be saved."""
    uri = hide_password(uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db")
    if re.split("[:+-]", uri)[0] not in _SCHEMES or (
        uri.startswith("sqlite") and not database_of(uri)
    ):
        raise Refusal(
            f"tracking.uri={uri} is not a database or a server, and MLflow needs one.\n"
            "Try tracking.uri=sqlite:///mlflow.db, or a server's http://HOST:PORT."
        )
    if database := database_of(uri):
        return SQLITE + str(database.expanduser().absolute()) + query_of(uri)
    return uri
