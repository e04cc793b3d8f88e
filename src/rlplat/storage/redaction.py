"""Takes the secrets out of a module's source, and leaves the rest as it was written."""

from __future__ import annotations

import ast
import codecs
import contextlib
import functools
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator

from rlplat.system.credentials import HIDDEN, SHORTEST_SECRET, redact_literal, says_secret

_IN_COMMENT = re.compile(r"""(([\w-]+)['"\]]* *[=:] *[bfr]{0,2}['"])([^'"\n]+)(?=['"])""")
_FIRST_FIELD = 0xF0000
_FIELD = "[\U000f0000-\U000fffff]"
"""While an f-string is searched, each `{field}` is one character of this private-use plane."""
_NOT_TYPED = re.compile(rf"[\w-]+=({_FIELD}|\*\*\*)|{_FIELD}|[:&*]")
"""All that `{user}:{password}` and `page={n}&key={key}` consist of."""
NOT_PYTHON = b'raise SyntaxError("This file was not valid Python, so it was not copied.")\n'
"""Nobody can tell where the secrets are in such a file."""
_NOT_PYTHON_TREE = ast.parse(NOT_PYTHON)


def parse(source: bytes) -> ast.Module:
    """A file that is not valid Python is taken for `NOT_PYTHON`."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(source)
    return _NOT_PYTHON_TREE


@functools.lru_cache(maxsize=1024)
def without_secrets(source: bytes) -> bytes:
    """A module with `***` for each text that is named as a secret, and in URLs and overrides."""
    if (tree := parse(source)) is _NOT_PYTHON_TREE:
        return NOT_PYTHON
    nodes = list(ast.walk(tree))
    names = {
        x: name for node in nodes for name, value in _named_values(node) for x in _parts(value)
    }
    f_strings = [node for node in nodes if isinstance(node, ast.JoinedStr)]
    pieces = {piece for node in f_strings for piece in node.values}
    changed = {x for x in nodes if x not in pieces and _hide_in(x, names.get(x, ""))}
    # Python 3.11 gives no true position inside an f-string, so it is written again as a whole.
    inside = {x for piece in pieces for x in ast.walk(piece)}
    literals = [
        node
        for node in nodes
        if isinstance(node, ast.Constant | ast.JoinedStr)
        and node not in inside
        and not changed.isdisjoint(ast.walk(node))
    ]
    starts = [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
    starts[0] = len(codecs.BOM_UTF8) if source.startswith(codecs.BOM_UTF8) else 0
    for node in sorted(literals, key=lambda x: (x.lineno, x.col_offset), reverse=True):
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        source = source[:start] + _written(node).encode() + source[end:]
    with contextlib.suppress(SyntaxError, ValueError, tokenize.TokenError):
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            if token.type == tokenize.COMMENT:
                hidden = redact_literal(_IN_COMMENT.sub(_without_comments_secret, token.string))
                source = source.replace(token.string.encode(), hidden.encode())
    return source


def _hide_in(node: ast.AST, name: str) -> bool:
    """Changes a literal that holds a secret, and says whether it did."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
        if (hidden := _hidden(text, name)) != text:
            node.value = hidden
            return True
    elif isinstance(node, ast.JoinedStr):
        marks = {chr(_FIRST_FIELD + n): x for n, x in enumerate(node.values)}
        text = "".join(str(x.value) if isinstance(x, ast.Constant) else k for k, x in marks.items())
        if _NOT_TYPED.sub("", hidden := _hidden(text, name)) != _NOT_TYPED.sub("", text):
            node.values = [marks.get(x) or ast.Constant(x) for x in re.split(f"({_FIELD})", hidden)]
            return True
    return False


def _hidden(text: str, name: str) -> str:
    if len(re.sub(_FIELD, "", text)) >= SHORTEST_SECRET and says_secret(name, text):
        return HIDDEN
    return redact_literal(text)


def _written(node: ast.Constant | ast.JoinedStr) -> str:
    """As Python 3.11 reads it. `ast.unparse` of a later one may nest quotes of one kind."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    return 'f"' + "".join(map(_written_piece, node.values)) + '"'


def _written_piece(piece: ast.expr) -> str:
    if isinstance(piece, ast.Constant):
        text = str(piece.value).encode("unicode_escape").decode()
        return text.replace('"', '\\"').replace("{", "{{").replace("}", "}}")
    with contextlib.suppress(ValueError):  # Python 3.11's, for a field that needs a backslash
        if not re.search(r'["\\\n]', field := ast.unparse(piece)):
            return field
    return f"{{{HIDDEN!r}}}"


def _without_comments_secret(found: re.Match[str]) -> str:
    return found[1] + HIDDEN if says_secret(found[2], found[3]) else found[0]


def _parts(value: ast.expr | None) -> Iterator[ast.AST]:
    """A value, and those that it is chosen from or joined from."""
    inner: list[ast.expr] = []
    if isinstance(value, ast.BoolOp | ast.JoinedStr):
        inner = value.values
    elif isinstance(value, ast.FormattedValue):
        inner = [value.value]
    elif isinstance(value, ast.IfExp):
        inner = [value.body, value.orelse]
    elif isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Mod):
        inner = [value.left, value.right]
    if value is not None:
        yield value
    for part in inner:
        yield from _parts(part)


def _named_values(node: ast.AST) -> Iterable[tuple[str, ast.expr | None]]:
    if isinstance(node, ast.Assign):
        target, value = node.targets[0], node.value
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            return zip(map(ast.unparse, target.elts), value.elts, strict=False)
        return [(ast.unparse(target), value)]
    if isinstance(node, ast.Call) and len(node.args) == 2:  # as in `os.getenv(NAME, default)`
        return [(str(x.value), node.args[1]) for x in node.args[:1] if isinstance(x, ast.Constant)]
    if isinstance(node, ast.AnnAssign):
        return [(ast.unparse(node.target), node.value)]
    if isinstance(node, ast.keyword):
        return [(node.arg or "", node.value)]
    if isinstance(node, ast.Dict):
        return [(ast.unparse(k), x) for k, x in zip(node.keys, node.values, strict=True) if k]
    if isinstance(node, ast.arguments):
        names = [x.arg for x in (*node.posonlyargs, *node.args, *node.kwonlyargs)]
        return zip(reversed(names), reversed([*node.defaults, *node.kw_defaults]), strict=False)
    return []
