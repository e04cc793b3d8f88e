"""`rlplat train OVERRIDES`."""

from rlplat.runs.compose import App
from rlplat.runs.launch import run_app
from rlplat.system.streams import forgiving_output


@forgiving_output()
def main(arguments: list[str]) -> int:
    app = App(arguments)
    if app.answer_question():
        return 0
    if app.multirun:
        from rlplat.sweeps import conduct

        conduct.start(app)
    else:
        run_app(app)
    return 0
