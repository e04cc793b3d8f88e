"""Finds the user's own modules behind a run, by reading their imports.

What is in `sys.modules` would depend on what else the process has done, and would lack what only
a worker imports.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from rlplat.storage.redaction import parse, without_secrets
from rlplat.system.folders import is_users_code
from rlplat.system.imports import find_package

Sources = dict[str, bytes]
"""Python files, by their path below the folder that they are imported from."""

_NAMES_CODE = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")
"""Such as Gymnasium's entry point `package.module:Class`."""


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


@functools.lru_cache(maxsize=1024)
def digest_of(source: bytes) -> str:
    return hashlib.sha256(what_runs(source).encode()).hexdigest()[:16]


def what_runs(source: bytes) -> str:
    """The same for files that differ only in comments, docstrings, layout and a main block."""
    tree = parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [x for x in body if not _does_nothing(x)]
    return ast.unparse(tree)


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
