"""Reads `source, target, optional weight` from a file as a spreadsheet or a person saved it."""

from __future__ import annotations

import csv
import io
import logging
import math
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rlplat.errors import Refusal
from rlplat.text import read_text

log = logging.getLogger(__name__)

DELIMITERS = "\t;|, "
"""A tie goes to the earlier: a file with semicolons may have a decimal comma in every row."""
HEADINGS = (
    "source|src|from|start|origin|node ?1",
    "target|dst|to|end|dest|destination|node ?2",
    "weight|cost|length|distance|dist|time",
)


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_edges(path: Path) -> list[tuple[str, str, float]]:
    """Names are in lower case, and a file with no weights gives every edge 1."""
    text = read_text(path)
    rows = max((_split(text, mark) for mark in DELIMITERS), key=_rows_that_agree)
    columns, widest, rows = _find_table(path, rows)
    weighted = len(columns) == 3 and any(len(row.cells) > columns[2] for row in rows)
    has_points = any(
        "." in row.cells[columns[2]] for row in rows if weighted and len(row.cells) > columns[2]
    )
    edges = []
    for line, cells in rows:
        source, target, weight = [*(cells[i] if i < len(cells) else "" for i in columns), ""][:3]
        where, value = f"{path}, line {line}", _number(weight, has_points) if weighted else 1.0
        if len(cells) > widest:
            raise Refusal(
                f"{where} has {len(cells)} values, for source, target and an optional weight.\n"
                "Remove the extra ones, or put quotes around a value that holds a comma."
            )
        if not (source and target):
            raise Refusal(f"{where} needs both a source and a target.")
        if value is None or not 0 < value < math.inf:
            found = f"the weight {weight}" if weight else "no weight, and other lines do"
            raise Refusal(f"{where} has {found}. Give it a number above 0.")
        if source != target:
            edges.append((source, target, value))
    if not edges:
        raise Refusal(f"{path} has no edges. Each line should be: source, target, optional weight.")
    return edges


def _split(text: str, delimiter: str) -> list[Row]:
    rows, reader = [], csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cells = [
                " ".join(unicodedata.normalize("NFKC", cell).casefold().split()) for cell in cells
            ]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not re.match("# |#$|sep=", cells[0]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        return []
    margin = min(
        (
            next(i for i, cell in enumerate(row.cells) if cell)
            for row in rows
            if any(row.cells[:-1])
        ),
        default=0,
    )
    return [Row(line, cells[margin:] or cells) for line, cells in rows]


def _rows_that_agree(rows: list[Row]) -> tuple[bool, int]:
    """Prefers a delimiter that gives most rows several cells, and leaves no other one inside."""
    clean = [
        row
        for row in rows
        if len(row.cells) > 1 and not re.search("[\t;|]|,$", "".join(row.cells[:1]))
    ]
    return 2 * len(clean) >= len(rows) > 0, 0 if 2 * len(clean) >= len(rows) else len(clean)


def _find_table(path: Path, rows: list[Row]) -> tuple[list[int], int, list[Row]]:
    """The columns of source, target and weight, the most cells in a row, and the rows of edges."""
    for index, (line, cells) in enumerate(rows[:20]):
        named = [
            next((i for i, cell in enumerate(cells) if re.match(rf"({names})(\b|_)", cell)), None)
            for names in HEADINGS
        ]
        columns = [i for i in named if i is not None]
        if len(columns) < 2 or _are_nodes([cells[i] for i in columns[:2]], rows[index + 1 :]):
            continue
        if len(cells) == 2 and None in named[:2]:
            missing = "source" if named[0] is None else "target"
            raise Refusal(f"{path}, line {line} names no {missing} column. Add one.")
        if None not in named[:2]:
            others = sorted(set(range(len(cells))) - set(columns))
            if len(columns) == 2 and len(others) == 1:
                columns += others
            return columns, len(cells), rows[index + 1 :]
    usual = Counter(len(row.cells) for row in rows if len(row.cells) > 1).most_common(1)
    while len(rows) > 1 and usual and _is_title(rows[0].cells, rows[1:], usual[0][0]):
        log.info("%s, line %d is taken for a title or a header.", path, rows[0].line)
        was_header, rows = len(rows[0].cells) == usual[0][0], rows[1:]
        if was_header:
            break
    return [0, 1, 2], 3, rows


def _are_nodes(names: list[str], rows: list[Row]) -> bool:
    return any(name in row.cells[:2] for row in rows for name in names)


def _is_title(cells: list[str], rest: list[Row], usual_width: int) -> bool:
    """A row that names no node of any other row, and does not look like an edge."""
    if _are_nodes(cells[:1] if len(cells) != usual_width else cells[:2], rest):
        return False
    if len(cells) != usual_width:
        return True
    if usual_width > 2:
        return _number(cells[2], False) is None
    return not any(map(str.isdecimal, cells)) and all(map(str.isdecimal, rest[0].cells))


def _number(text: str, decimal_points: bool) -> float | None:
    """`1.5`, `1,5`, `1.234,5`, `1,234.5` or `1 234,5`."""
    text = re.sub(r"(?<=\d)[ '](?=\d{3})", "", text)
    if text.rfind(",") < text.rfind(".") or (
        decimal_points and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text)
    ):
        text = text.replace(",", "")
    elif "," in text:
        text = text.replace(".", "").replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return None
