"""`tracking.tags`: any but those that rlplat sets itself."""

from __future__ import annotations

from typing import Any

OWN = (
    *("group", "folder", "host", "sweep", "nan_events", "tuned_files", "copied_from", "git.dirty"),
    *("mlflow.runName", "mlflow.parentRunId", "mlflow.user", "mlflow.source.git.commit"),
)
OWN_PREFIXES = ("rlplat.", "version.", "resumed.")


def as_text(tags: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Hydra nests a name that has dots. Here it has them again."""
    flat: dict[str, str] = {}
    for key, value in tags.items():
        if isinstance(value, dict):
            flat |= as_text(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


def check_tags(tags: dict[str, Any]) -> dict[str, Any]:
    for key in as_text(tags):
        if key in OWN or key.startswith(OWN_PREFIXES):
            raise ValueError(
                f"should leave the tag {key} to rlplat. Give yours another name, such as my_{key}"
            )
    return tags
