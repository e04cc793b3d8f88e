"""Names and values in the form that MLflow accepts."""

import hashlib
import re

LONGEST_NAME = 240
LONGEST_VALUE = 6000


def acceptable(name: str) -> str:
    """`name` itself if it will do. Otherwise a digest of it is added, so that no two collide."""
    parts = re.sub(r"[^\w /.:-]", "_", name).split("/")
    plain = "/".join("_" if not part.strip(".") else part for part in parts)
    plain = re.sub(r"^\.\.", "__", plain)
    if plain == name and len(name) <= LONGEST_NAME + 10:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:6]
    return f"{plain[:LONGEST_NAME]}-{digest}"


def param_names(keys: list[str]) -> dict[str, str]:
    """Stored runs have params with no digest, so one is added only where two would collide."""
    short = {key: re.sub(r"[^\w /.-]", "_", key)[:LONGEST_NAME] for key in keys}
    every = list(short.values())
    return {
        key: acceptable(name if name == key or every.count(name) == 1 else key)
        for key, name in short.items()
    }


def as_value(value: object) -> str:
    text = str(value).encode(errors="backslashreplace").decode()
    return text.replace("\0", " ")[:LONGEST_VALUE]
