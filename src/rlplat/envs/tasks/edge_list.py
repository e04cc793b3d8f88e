"""Reads `source, target, optional weight` from a table, and says which columns those were."""

import csv
import io
import logging
import math
import re
import unicodedata
from pathlib import Path
from statistics import mode
from typing import Literal, NamedTuple

import networkx as nx

from rlplat.errors import Refusal
from rlplat.system.text import read_text

log = logging.getLogger(__name__)

SOURCE = r"#?(source|src|from|start|origin|init|node ?1)(\b|_)"
TARGET = r"(target|dst|to|end|dest|destination|term|node ?2)(\b|_)"
WEIGHT = r"(weight|cost|length|distance|dist|time(?!.stamp))(\b|_)"
BOOKKEEPING = r"$|#$|unnamed|(.*[ _])?(f?id|key|no|nr|index|row|\w*stamp|date|year)\.?$"
NUMBER = r"[+-]?(?=.?\d)(\d*|[1-9]\d{0,2}([%s]\d{3})+)([%s]\d*)?(e[+-]?\d+)?"
ONE_WAY = r'(?im)^ *"?(% asym|# directed graph|<end of metadata>)'
"""What KONECT's, SNAP's and TNTP's files say of all their edges."""
ONE_WAY_COLUMN, YES = r"(one[ _-]?way|(is[ _])?directed)$", ("1", "true", "yes")
COMMENT = r'(?m)^ *"?([#%]+( |[,;\t]*$)|sep=).*'
CHOOSE = "Choose the columns with env.columns=[SOURCE,TARGET,WEIGHT], by heading or by number."
Edge = tuple[str, str, float]


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_edges(
    path: Path, columns: list[str] | None = None, directed: bool | Literal["auto"] = True
) -> list[Edge]:
    """Names are in lower case, and a file with no weights gives every edge 1.

    An edge that is not `directed` is listed both ways. With `auto`, the file says which are.
    """
    text, wanted = read_text(path), [_plain(name) for name in columns or ()]
    if directed == "auto" and re.search(ONE_WAY, text):
        directed = True
    headings, rows = _find_header(path, _split(path, text), wanted)
    width = len(headings) or mode(len(row.cells) for row in rows)
    table = [[row.cells[i] if i < len(row.cells) else "" for row in rows] for i in range(width)]
    chosen = [int(x) - 1 if x.isdecimal() else headings.index(x) for x in wanted]
    chosen = chosen or _choose(path, headings, table)
    if len(chosen) < 2 or not {*chosen} <= {*range(width)} or table[chosen[0]] == table[chosen[1]]:
        raise Refusal(f"{path} has no edges in such columns. {CHOOSE}")
    names = [repr(headings[i]) if headings else f"column {i + 1}" for i in chosen]
    log.info("%s: the source is %s, the target %s, the weight %s.", path.name, *[*names, 1][:3])
    sources, targets, weights = [*(table[i] for i in chosen), ["1"] * len(rows)][:3]
    readings, edges = [_readings(weight) for weight in weights], []
    usual_mark = "," if text.count(";") >= 2 * len(rows) else "."
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    for row, *ends, weight, each in zip(rows, sources, targets, weights, readings, strict=True):
        where, values = f"{path}, line {row.line}", {each[m] for m in each.keys() & marks or each}
        if len(row.cells) > width:
            raise Refusal(f"{where} has {len(row.cells)} values, for {width} columns. Correct it.")
        if not all(ends):
            raise Refusal(f"{where} needs both a source and a target.")
        if len(values) > 1 and usual_mark not in weight:
            raise Refusal(f"{where}: {weight} may be {each['.']:g} or {each[',']:g}. Write which.")
        if not 0 < min(values, default=0) < math.inf:
            found = f"the weight {weight}" if weight else "no weight, and other lines do"
            raise Refusal(f"{where} has {found}. Give it a number above 0.\n{CHOOSE}")
        if ends[0] != ends[1]:
            edges.append((ends[0], ends[1], min(values)))
            if not (_says_one_way(row, headings, chosen) if directed == "auto" else directed):
                edges.append((ends[1], ends[0], min(values)))
    return edges


def _says_one_way(row: Row, headings: list[str], chosen: list[int]) -> bool:
    """By Gephi's type `Directed`, or by a column such as `oneway`."""
    flags = _matching(ONE_WAY_COLUMN, headings)
    others = ((i, cell.rstrip(".")) for i, cell in enumerate(row.cells) if i not in chosen[:2])
    return any(cell == "directed" or (i in flags and cell in YES) for i, cell in others)


def _plain(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())


def _split(path: Path, text: str) -> list[Row]:
    """By the first delimiter that most lines have. One with a `{}` is networkx's own format."""
    text = re.sub(COMMENT, "", text)
    try:
        if re.match(r"\s*\S+ \S+ \{", text):
            edges = nx.parse_edgelist(text.splitlines(), create_using=nx.MultiDiGraph).edges
            keys = list({key: None for *_, data in edges(data=True) for key in data})
            body = [[a, b, *(data.get(key, 1) for key in keys)] for a, b, data in edges(data=True)]
            return [Row(n, [*map(_plain, x)]) for n, x in enumerate([["from", "to", *keys], *body])]
        for delimiter in "\t;|, ":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            lines = [(reader.line_num, "\t".join(map(_plain, cells)).rstrip()) for cells in reader]
            rows = [Row(line, joined.split("\t")) for line, joined in lines if joined]
            if 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows) > 0:
                return rows
    except (csv.Error, TypeError) as error:
        raise Refusal(f"{path} is not an edge list: {error}") from None
    raise Refusal(f"{path} has no edges. Each line should be: source, target, optional weight.")


def _find_header(path: Path, rows: list[Row], wanted: list[str]) -> tuple[list[str], list[Row]]:
    """The headings, if any, and the rows below them and below any title."""
    named = [re.escape(name) + "$" for name in wanted if not name.isdecimal()]
    for index, (_, cells) in enumerate(rows[:20]):
        found = [_matching(pattern, cells) for pattern in named or (SOURCE, TARGET)]
        if all(found) and (named or _is_apart([cells[i] for i, *_ in found], rows[index + 1 :])):
            return cells, rows[index + 1 :]
    if named:
        raise Refusal(f"{path} has no header with all of env.columns: {', '.join(wanted)}.")
    usual = mode(len(row.cells) for row in rows if len(row.cells) > 1)
    while len(rows[0].cells) != usual and _is_apart([*filter(None, rows[0].cells)][:1], rows[1:]):
        log.info("%s, line %d is taken for a title.", path.name, rows.pop(0).line)
    line, cells = rows[0]
    if _is_apart([*filter(None, cells)][:2], rows[1:]):
        pairs = (pair for row in rows[1:4] for pair in zip(cells, row.cells, strict=False))
        over = any(_readings(under) and not _readings(cell) for cell, under in pairs)
        paired = [bool(re.fullmatch(r"(\D+).\|\1.", "|".join(row.cells))) for row in rows[:2]]
        if over or (paired == [True, False] and not wanted):  # over numbers, or city_a, city_b
            return cells, rows[1:]
        if not (wanted or _readings(cells[-1])):
            log.warning("%s, line %d may be a header, or an edge. %s", path.name, line, CHOOSE)
    return [], rows


def _choose(path: Path, headings: list[str], table: list[list[str]]) -> list[int]:
    ends = _matching(SOURCE, headings)[:1] + _matching(TARGET, headings)[:1]
    filled = [i for i, column in enumerate(table) if any(column + headings[i : i + 1])]
    kept, named = _matching(BOOKKEEPING, headings), _matching(WEIGHT, headings)
    if by_place := len(ends) < 2:
        numbered = len(filled) > 2 and filled[0] in kept and filled[1] not in kept
        ends = filled[numbered:][:2]
        if set(ends) & set(named):
            raise Refusal(f"{path} names no source column and target column. {CHOOSE}")
    others = [i for i in filled if i not in ends + kept + _matching(ONE_WAY_COLUMN, headings)]
    numeric = [i for i in others if by_place or any(re.match(r"\W*\d", x) for x in table[i])]
    named = [i for i in _matching("weight$", headings) or named if i in others]
    weight = (named or numeric)[:1]
    if weight and not named and all(re.fullmatch(r"1\d{9}(\d{3})?", x) for x in table[weight[0]]):
        raise Refusal(f"{path}: column {weight[0] + 1} may hold timestamps. {CHOOSE}")
    if len(numeric) > 1 and not named:
        raise Refusal(f"{path} has several columns that could be the weight. {CHOOSE}")
    if headings and weight and len(named) != 1:
        log.warning("%s: %s is taken for the weight. %s", path.name, headings[weight[0]], CHOOSE)
    return ends + weight


def _matching(pattern: str, cells: list[str]) -> list[int]:
    return [i for i, cell in enumerate(cells) if re.match(pattern, cell)]


def _is_apart(names: list[str], rows: list[Row]) -> bool:
    return not any(name in row.cells for row in rows for name in names)


def _readings(text: str) -> dict[str, float]:
    """Its value by each decimal mark that it may have: `1,200` has two, and `1.200,5` one."""
    return {
        mark: float(re.sub(f"[{group}]", "", text).replace(mark, "."))
        for mark, group in ((".", ", '"), (",", ". '"))
        if re.fullmatch(NUMBER % (group, mark), text)
    }
