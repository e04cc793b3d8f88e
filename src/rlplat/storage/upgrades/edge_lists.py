"""Reads a stored run's copy of its graph as the run's release did, which guessed at the layout.

That copy is the run's only record of its edges. It was accepted then, so nothing is checked here.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from pathlib import Path
from statistics import mode

import networkx as nx

from rlplat.envs.tasks.edge_list import COMMENT, ONE_WAY_COLUMN, Edge, matching, plain

SOURCE = r"#?(source|src|from|start|origin|init|node ?1)(\b|_)"
TARGET = r"(target|dst|to|end|dest|destination|term|node ?2)(\b|_)"
WEIGHT = r"(weight|cost|length|distance|dist|time(?!.stamp))(\b|_)"
BOOKKEEPING = r"$|#$|unnamed|(.*[ _])?(f?id|key|no|nr|index|row|\w*stamp|date|year)\.?$"
NUMBER = r"[+-]?(?=.?\d)(\d*|[1-9]\d{0,2}([%s]\d{3})+)([%s]\d*)?(e[+-]?\d+)?"
ONE_WAY_FILE = r'(?im)^ *"?(% asym|# directed graph|<end of metadata>)'
Rows = list[list[str]]


def guess_edges(path: Path, columns: list[str] | None, directed: bool | str) -> list[Edge]:
    text, wanted = _decode(path.read_bytes()), [plain(name) for name in columns or ()]
    if directed == "auto" and re.search(ONE_WAY_FILE, text):
        directed = True
    headings, rows = _find_header(_split(re.sub(COMMENT, "", text)), wanted)
    width = len(headings) or mode(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    chosen = [int(x) - 1 if x.isdecimal() else headings.index(x) for x in wanted]
    chosen = chosen or _choose(headings, rows)
    readings = [_readings(row[chosen[2]] if len(chosen) > 2 else "1") for row in rows]
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    flags, edges = matching(ONE_WAY_COLUMN, headings), []
    for row, each in zip(rows, readings, strict=True):
        source, target = row[chosen[0]], row[chosen[1]]
        weight = min(each[mark] for mark in each.keys() & marks or each)
        others = {i: cell.rstrip(".") for i, cell in enumerate(row) if i not in chosen[:2]}
        flagged = any(others.get(i) in ("1", "true", "yes") for i in flags)
        one_way = flagged or "directed" in others.values() if directed == "auto" else directed
        if source != target:
            edges.append((source, target, weight))
            if not one_way:
                edges.append((target, source, weight))
    return edges


def _decode(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("windows-1252", errors="replace")
    return re.sub("\r\n?", "\n", text)


def _split(text: str) -> Rows:
    """By the first delimiter that most lines have. One with a `{}` is networkx's own format."""
    if re.match(r"\s*\S+ \S+ \{", text):
        edges = nx.parse_edgelist(text.splitlines(), create_using=nx.MultiDiGraph).edges(data=True)
        keys = list({key: None for *_, data in edges for key in data})
        body = [[a, b, *(data.get(key, 1) for key in keys)] for a, b, data in edges]
        return [[plain(cell) for cell in row] for row in [["from", "to", *keys], *body]]
    for delimiter in "\t;|, ":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = ("\t".join(map(plain, cells)).rstrip() for cells in reader)
        rows = [line.split("\t") for line in lines if line]
        if 2 * sum(len(row) > 1 for row in rows) >= len(rows):
            break
    return rows


def _find_header(rows: Rows, wanted: list[str]) -> tuple[list[str], Rows]:
    """The headings, if any, and the rows below them and below any title."""
    named = [re.escape(name) + "$" for name in wanted if not name.isdecimal()]
    for index, row in enumerate(rows[:20]):
        found = [matching(pattern, row) for pattern in named or (SOURCE, TARGET)]
        if all(found) and (named or _is_apart([row[i] for i, *_ in found], rows[index + 1 :])):
            return row, rows[index + 1 :]
    usual = mode(len(row) for row in rows if len(row) > 1)
    while len(rows[0]) != usual and _is_apart([*filter(None, rows[0])][:1], rows[1:]):
        rows = rows[1:]
    if _is_apart([*filter(None, rows[0])][:2], rows[1:]):
        pairs = (pair for row in rows[1:4] for pair in zip(rows[0], row, strict=False))
        over_numbers = any(_readings(under) and not _readings(cell) for cell, under in pairs)
        paired = [bool(re.fullmatch(r"(\D+).\|\1.", "|".join(row))) for row in rows[:2]]
        if over_numbers or (paired == [True, False] and not wanted):  # as in city_a, city_b
            return rows[0], rows[1:]
    return [], rows


def _choose(headings: list[str], rows: Rows) -> list[int]:
    table = list(zip(*rows, strict=True))
    ends = matching(SOURCE, headings)[:1] + matching(TARGET, headings)[:1]
    filled = [i for i, column in enumerate(table) if any(column) or any(headings[i : i + 1])]
    kept = matching(BOOKKEEPING, headings)
    if by_place := len(ends) < 2:
        numbered = len(filled) > 2 and filled[0] in kept and filled[1] not in kept
        ends = filled[1:3] if numbered else filled[:2]
    others = [i for i in filled if i not in ends + kept + matching(ONE_WAY_COLUMN, headings)]
    numeric = [i for i in others if by_place or any(re.match(r"\W*\d", x) for x in table[i])]
    named = [i for i in matching("weight$", headings) or matching(WEIGHT, headings) if i in others]
    return ends + (named or numeric)[:1]


def _is_apart(names: list[str], rows: Rows) -> bool:
    return not any(name in row for row in rows for name in names)


def _readings(text: str) -> dict[str, float]:
    """Its value by each decimal mark that it may have: `1,200` has two, and `1.200,5` one."""
    return {
        mark: float(re.sub(f"[{group}]", "", text).replace(mark, "."))
        for mark, group in ((".", ", '"), (",", ". '"))
        if re.fullmatch(NUMBER % (group, mark), text)
    }
