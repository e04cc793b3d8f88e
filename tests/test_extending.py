import re
import shlex
from pathlib import Path

from support.commands import Command, summary

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()


def test_the_examples_of_the_docs_learn_and_play_from_another_folder(mlflow, monkeypatch):
    for name, text in re.findall(r"(?s) as `([\w/.]+)`:\n\n```\w+\n(.*?)```", PAGE):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    commands = re.findall(r"(?m)^rlplat (.*)$", PAGE)
    assert len(commands) == 3
    for number, command in enumerate(commands):
        Command(*shlex.split(command), f"hydra.run.dir=runs/{number}").wait()
        assert summary(f"runs/{number}")["eval"]["success_rate"] == 1
    monkeypatch.chdir("runs")
    assert "success 100%" in Command("eval", "2").wait()
