"""Text files as editors and spreadsheets save them."""

from pathlib import Path

from rlplat.errors import Refusal


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
