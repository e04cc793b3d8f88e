"""What a run uses of the script or notebook that started it.

The rest of a script, such as its loop over seeds, changes from run to run and is no part of any.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from rlplat.storage.redaction import parse, without_secrets

SCRIPT = "__main__.py"
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def excerpt(names: Iterable[str], makers: Iterable[Callable[..., Any]]) -> bytes:
    """The script's definitions of `names` and `makers`, and of all that those refer to."""
    statements = [x for source in _cells() for x in _top_level(parse(source).body)]
    defining = {name: x for x in statements for name in _defined_by(x)}  # The last one counts.
    nested: list[ast.stmt] = []
    waiting = list(names)
    for maker in makers:
        if maker.__qualname__ in defining:
            waiting.append(maker.__qualname__)
        else:
            nested += _definition_of(maker)
    waiting += [name for x in nested for name in _globals_in(x)]
    used: set[ast.stmt] = set()
    while waiting:
        if (statement := defining.get(waiting.pop())) and statement not in used:
            used.add(statement)
            waiting += _globals_in(statement)
    kept = [*(x for x in statements if x in used), *nested]
    return without_secrets("".join(f"{ast.unparse(x)}\n" for x in kept).encode())


def _cells() -> list[bytes]:
    script = vars(sys.modules["__main__"])
    if isinstance(script.get("In"), list):  # IPython's history
        return [str(cell).encode() for cell in script["In"]]
    with contextlib.suppress(KeyError, OSError):
        return [Path(script["__file__"]).read_bytes()]
    return []


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If | ast.Try | ast.With):
            yield from _top_level(statement.body)
        else:
            yield statement


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = (x for x in ast.walk(statement) if isinstance(x, ast.Name))
        return [x.id for x in names if isinstance(x.ctx, ast.Store)]
    return []


def _definition_of(maker: Callable[..., Any]) -> list[ast.stmt]:
    """Of a lambda, or of a function or class inside another. Empty if its source is not known."""
    try:
        lines, start = inspect.findsource(maker)
    except (OSError, TypeError):
        return []
    for node in ast.walk(parse("".join(lines).encode())):
        if isinstance(node, ast.Lambda) and (maker.__name__, start + 1) == (
            "<lambda>",
            node.lineno,
        ):
            return [ast.copy_location(ast.Expr(node), node)]
        if isinstance(node, _DEFINITIONS) and node.name == maker.__name__ and node.lineno > start:
            return [node]
    return []


def _globals_in(statement: ast.stmt) -> list[str]:
    try:
        waiting = [compile(ast.Module([statement], []), SCRIPT, "exec", dont_inherit=True)]
    except SyntaxError:  # `nonlocal`, outside the function that it stood in
        return [x.id for x in ast.walk(statement) if isinstance(x, ast.Name)]
    names = []
    while waiting:
        code = waiting.pop()
        waiting += [x for x in code.co_consts if isinstance(x, CodeType)]
        loads = (x for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        names += [x.argval for x in loads]
    return names
