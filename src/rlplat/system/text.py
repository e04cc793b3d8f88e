"""Text files as editors and spreadsheets save them."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from rlplat.errors import Refusal


def read_text(path: Path) -> str:
    """UTF-8 with or without a mark, UTF-16, or else Windows-1252; any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    if not data:
        return ""
    # It tries the mark, then these in order. A statistical detector misreads short files.
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise Refusal(f"{path} is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
