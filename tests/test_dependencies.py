import ast
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [
    x for name, some in PROJECT["optional-dependencies"].items() if name != "dev" for x in some
]
REQUIREMENTS = {
    canonicalize_name(each.name): each.specifier
    for each in map(Requirement, PROJECT["dependencies"] + EXTRAS)
}
BUILT_INTO_THE_CACHE = {"nmmo", "scripted", "pysc2", "absl"}


def imported():
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    providers = packages_distributions()
    modules = set(imported()) - sys.stdlib_module_names - {"rlplat"} - BUILT_INTO_THE_CACHE
    undeclared = {
        module
        for module in modules
        if not REQUIREMENTS.keys() & set(map(canonicalize_name, providers.get(module, [module])))
    }
    assert {"torch", "yaml"} <= modules
    assert not undeclared


def test_every_dependency_has_a_lower_bound_that_admits_its_pin():
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    assert all(">=" in str(bounds) for bounds in REQUIREMENTS.values())
    for name, version in pins.items():
        assert version in REQUIREMENTS.get(canonicalize_name(name), [version]), name
    assert "0.5.0" not in REQUIREMENTS["onnxscript"]  # It cannot export with our PyTorch.
    assert "13.7.1" not in REQUIREMENTS["rich"]  # It has no Console.on_broken_pipe.


@pytest.mark.slow
def test_make_refuses_an_old_python_and_then_takes_the_one_that_is_named():
    shutil.copy(ROOT / "Makefile", ".")
    for name in ("pyproject.toml", "constraints.txt"):
        Path(name).touch()
    old = Path("bin/python3").absolute()
    old.parent.mkdir()
    old.write_text(
        f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 9, 0)\n"
        "exec(sys.argv[2]) if sys.argv[1] == '-c' else open('used', 'w')\n"
    )
    old.chmod(0o755)

    def make(*arguments):
        path = f"{old.parent}{os.pathsep}{os.environ['PATH']}"
        variables = {"PATH": path, "PIP_NO_INDEX": "1"}  # so that it ends at installing
        done = subprocess.run(["make", *arguments], env=variables, capture_output=True, text=True)
        return done.stderr

    assert "needs Python 3.11 to 3.13, and python3 is 3.9" in make("train")
    assert not Path("used").exists()
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/python").symlink_to(old)  # as an earlier attempt may have left it
    make("setup", f"PYTHON={sys.executable}")
    assert Path(".venv/bin/python").resolve() == Path(sys.executable).resolve()
