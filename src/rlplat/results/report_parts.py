"""What every report is made of: tables for the terminal, CSV files, and a self-contained page."""

from __future__ import annotations

import base64
import csv
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

from rich.table import Table

from rlplat.system.console import out

Rows = list[list[str]]
"""A row of headings, and the rows below it."""

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem 1.4rem .3rem 0; text-align: left; border-bottom: 1px solid #ddd }}
ul {{ background: #fff7e0; padding: .8rem 2rem; overflow-wrap: anywhere }}
img {{ max-width: 100%; margin-top: 1rem }}
</style>
<h1>{title}</h1>
<p>{preface}</p>
{body}
</html>
"""


def print_table(rows: Rows) -> None:
    table = Table(*rows[0], box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows[1:]:
        table.add_row(*row)
    out.print(table)
    out.print()


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        out.print(f"note: {note}", style="yellow")


def fresh_folder(path: Path) -> Path:
    """Makes `path` or, if that exists, the first of `path-2`, `path-3`… that does not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder, number = path, 1
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            number += 1
            folder = path.with_name(f"{path.name}-{number}")


def write_csv(path: Path, rows: list[dict[str, Any]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return path


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@\t\r",)) else value


def write_page(path: Path, title: str, preface: str, notes: list[str], body: Iterable[str]) -> Path:
    """`body` is lines of HTML. All else is plain text."""
    lines = [f"<ul>{tagged('li', notes)}</ul>"] * bool(notes) + list(body)
    title, preface = escape(title), escape(preface, quote=False)
    path.write_text(PAGE.format(title=title, preface=preface, body="\n".join(lines)), "utf-8")
    return path


def html_table(rows: Rows) -> Iterator[str]:
    yield f"<table><tr>{tagged('th', rows[0])}</tr>"
    yield from (f"<tr>{tagged('td', row)}</tr>" for row in rows[1:])
    yield "</table>"


def html_image(picture: Path, shows: str) -> str:
    encoded = base64.b64encode(picture.read_bytes()).decode()
    return f'<img alt="{escape(shows)}" src="data:image/png;base64,{encoded}">'


def tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
