import importlib
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("names.txt").read_text().splitlines()
NAMES = {module: names for module, *names in map(str.split, LINES) if module != "#"}


@pytest.mark.parametrize("path", NAMES)
def test_a_released_class_or_function_is_still_found_by_its_path(path):
    module = importlib.import_module(path)
    assert [name for name in NAMES[path] if not callable(getattr(module, name, None))] == []


def test_a_star_import_still_gives_the_agents_settings():
    names = {}
    exec("from rlplat.config import *", names)
    assert issubclass(names["PpoConfig"], names["PolicyGradientConfig"])
