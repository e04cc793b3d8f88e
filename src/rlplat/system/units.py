"""Sizes, durations and scores as people write them."""

import re

MIB = 2**20
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(b|ib|i)?|b)?")


def parse_size(size: int | str) -> int:
    """Bytes in `512m` or `2GiB` (powers of 1,024, as Docker reads them) or `2GB` (of 1,000)."""
    match = _SIZE.fullmatch(str(size).strip().lower().replace("_", ""))
    if not match:
        raise ValueError("should be a size such as 512m, 2GB or 2GiB")
    number, prefix, suffix = match.groups()
    base = 1000 if suffix == "b" else 1024
    return int(float(number) * base ** ("kmgt".index(prefix) + 1 if prefix else 0))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def format_score(score: float, figures: int = 4) -> str:
    """A large one is written in full, not with an exponent."""
    rounded = f"{score:.{figures}g}"
    return f"{score:,.0f}" if "e+" in rounded else rounded


def format_duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"
