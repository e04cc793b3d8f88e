"""Finds the user's own modules behind a run, by reading their imports.

What is in `sys.modules` would depend on what else the process has done, and would lack what only
a worker imports.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import itertools
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from rlplat.credentials import HIDDEN, SHORTEST_SECRET, redact_literal, says_secret
from rlplat.folders import is_users_code
from rlplat.imports import find_package

Sources = dict[str, bytes]
"""Python files, by their path below the folder that they are imported from."""

_NAMES_CODE = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")
"""Such as Gymnasium's entry point `package.module:Class`."""
_IN_COMMENT = re.compile(rb"""(?m)(#.*?([\w-]+)['"\]]* *[=:] *b?['"])([^'"\n]+)(?=['"])""")


def modules_behind(paths: Iterable[str]) -> Sources:
    """The user's modules that these dotted paths lead through, and all of theirs they import."""
    found: Sources = {}
    waiting, seen = list(paths), set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        for name, file in _files_of(path):
            if name not in found:
                with contextlib.suppress(OSError):
                    found[name] = without_secrets(file.read_bytes())
                    waiting += imports_in(found[name], name.split("/")[:-1])
    return dict(sorted(found.items()))


def imports_in(source: bytes, package: list[str]) -> Iterator[str]:
    """Dotted paths, from import statements anywhere in a file and from text that names code."""
    for node in ast.walk(parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            start = [*start, node.module] if node.module else start
            yield from (".".join([*start, alias.name]) for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (str(x.value) for x in node.args[:1] if isinstance(x, ast.Constant))
        elif isinstance(node, ast.Constant):
            yield from path_in(node.value)


def path_in(value: object) -> list[str]:
    """The dotted path that a text is, if it is one. A file's name, such as `train.log`, is not."""
    if not (isinstance(value, str) and _NAMES_CODE.fullmatch(value)):
        return []
    module, name = re.split(r"[.:](?=\w+$)", value)
    defined = re.compile(rb"\b(def|class) +%s\b" % name.encode())
    files = list(_files_of(module))[-1:]
    if ":" in value or any(defined.search(file.read_bytes()) for _, file in files):
        return [module]
    return [value] if len(list(_files_of(value))) > len(list(_files_of(module))) else []


def parse(source: bytes) -> ast.Module:
    """Empty if it is not valid Python. Importing it will say so."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(source)
    return ast.Module([], [])


@functools.lru_cache(maxsize=1024)
def without_secrets(source: bytes) -> bytes:
    """A module with `***` for each text that is named as a secret, and in URLs and overrides."""
    tree = parse(source)
    nodes = list(ast.walk(tree))
    names = {
        part: name
        for node in nodes
        for name, value in _named_values(node)
        for part in (value.values if isinstance(value, ast.BoolOp) else [value])
    }
    formatted = {part for x in nodes if isinstance(x, ast.JoinedStr) for part in ast.walk(x)}
    starts = [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
    changes = []
    for node in nodes:
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str | bytes)
            and node not in formatted
        ):
            text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
            if len(text) >= SHORTEST_SECRET and says_secret(names.get(node, ""), text):
                hidden = HIDDEN
            elif (hidden := redact_literal(text)) == text:
                continue
            end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            changes.append((starts[node.lineno - 1] + node.col_offset, end, hidden))
    for start, end, hidden in sorted(changes, reverse=True):
        source = source[:start] + ascii(hidden).encode() + source[end:]
    return _IN_COMMENT.sub(_without_comments_secret, source)


def _without_comments_secret(found: re.Match[bytes]) -> bytes:
    is_secret = says_secret(found[2].decode(), found[3].decode("latin-1"))
    return found[1] + HIDDEN.encode() if is_secret else found[0]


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


@functools.lru_cache(maxsize=1024)
def digest_of(source: bytes) -> str:
    """The same for files that differ only in comments, docstrings, layout and a main block."""
    tree = parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [x for x in body if not _does_nothing(x)]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]


def _does_nothing(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.If) and not statement.orelse:  # An import never runs this.
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return is_constant or isinstance(statement, ast.Pass)


def _files_of(path: str) -> Iterator[tuple[str, Path]]:
    """Each package and module of the user's that a dotted path leads through."""
    first, *rest = path.split(".")
    if first in ("rlplat", "__main__", *sys.stdlib_module_names):
        return
    spec, names = find_package(first), [first]
    while spec is not None:
        folders = list(spec.submodule_search_locations or ())
        if not all(map(is_users_code, folders or [str(spec.origin)])):
            return
        if str(spec.origin).endswith(".py"):
            name = "/".join([*names, "__init__"] if folders else names)
            yield f"{name}.py", Path(str(spec.origin))
        if not (rest and folders):
            return
        names.append(rest.pop(0))
        spec = PathFinder.find_spec(names[-1], folders)
