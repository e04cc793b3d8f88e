"""Text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path

from rlplat.errors import Refusal


def read_text(path: Path) -> str:
    """UTF-8 with or without a mark, UTF-16, or else Windows-1252; any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise Refusal(f"{path} is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
