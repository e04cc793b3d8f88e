import importlib
from pathlib import Path

import pytest
from support.commands import short_run

import rlplat
from rlplat.errors import Refusal

LINES = Path(__file__).with_name("names.txt").read_text().splitlines()
NAMES = {module: names for module, *names in map(str.split, LINES) if module != "#"}


@pytest.mark.parametrize("path", NAMES)
def test_a_documented_name_is_still_found_by_its_path(path):
    module = importlib.import_module(path)
    assert [name for name in NAMES[path] if not hasattr(module, name)] == []


def test_a_module_that_imports_a_path_of_the_first_release_is_sent_to_the_changelog():
    Path("dated.py").write_text("from rlplat.losses.ppo import Ppo\n")
    with pytest.raises(Refusal, match=r"CHANGELOG\.md"):
        rlplat.train(short_run("ppo", "cartpole", "agent.loss=dated.Ppo"))
