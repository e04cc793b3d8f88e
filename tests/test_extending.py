import shlex

from support.commands import Command, summary
from support.pages import commands_of, save_files_of


def test_the_examples_of_the_docs_learn_and_play_from_another_folder(mlflow, monkeypatch):
    save_files_of("extending.md")
    commands = commands_of("extending.md")
    assert len(commands) == 3
    for number, command in enumerate(commands):
        Command(*shlex.split(command), f"hydra.run.dir=runs/{number}").wait()
        assert summary(f"runs/{number}")["eval"]["success_rate"] == 1
    monkeypatch.chdir("runs")
    assert "success 100%" in Command("eval", "2").wait()
