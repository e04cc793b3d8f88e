"""`rlplat train OVERRIDES`."""

from rlplat.compose import App
from rlplat.launch import start


def main(arguments: list[str]) -> int:
    app = App(arguments)
    if app.answer_question():
        return 0
    app.run(start)
    return 0
