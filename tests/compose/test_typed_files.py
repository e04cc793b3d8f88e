"""An experiment file, as people type it."""

from pathlib import Path

import pytest

from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked

GLOBAL = "# @package _global_\n"


def compose(text, name="experiment/mine.yaml", choice="+experiment=mine"):
    file = Path("conf", name)
    file.parent.mkdir(parents=True)
    file.write_text(text, encoding="utf-8")
    app = App(["agent=ppo", "env=cartpole", "tuned=none", choice])
    return checked(app.compose(app.overrides))


def test_the_package_line_may_follow_other_comments():
    text = f"# Three seeds\n\n---\n{GLOBAL}seed: 3"
    assert compose(text, "trainer/mine.yaml", "trainer=mine").seed == 3


def test_an_experiment_needs_no_package_line():
    assert compose("seed: 3").seed == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env:\n  kwargs:\n    a:\n    \u00a0\u00a0b: 1", "Line 5 has a no-break space"),
        ("seed:\u00a01\nmax_time: 5", "Line 2 has a no-break space"),
        ("env: {kwargs: {size:1}}", "needs a space after `size:`"),
        ("agent.lr: 0.5", r"Write agent\.lr as `agent: \{lr: …\}`"),
        ("agent:\n  # lr: 0.5", "agent has no settings under it"),
        ("tracking:\n  tags:", r"tracking\.tags has no settings under it"),
    ],
)
def test_a_slip_is_refused_by_name(text, message):
    with pytest.raises(Refusal, match=message):
        compose(GLOBAL + text)


def test_a_file_with_another_ending_is_named():
    with pytest.raises(Refusal, match=r"Rename .*mine\.yml"):
        compose(GLOBAL, "experiment/mine.yml")
