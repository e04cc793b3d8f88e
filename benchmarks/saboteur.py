"""The witness of a run's phases, from inside it, and the faults that a callback can cause."""

from typing import Any

from lightning.pytorch import Callback
from witnessed import BEGAN, EVALUATING, STEPS, claim


class Saboteur(Callback):
    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not module.cfg.agent.asynchronous:  # whose steps so far only restored its episodes
            STEPS.write_text("")
        BEGAN.write_text(str(module.tally.steps))

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        EVALUATING.write_text("")

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        EVALUATING.unlink()

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        match claim("callback raises", "callback stops", "loss raises"):
            case "callback raises":
                raise ZeroDivisionError("broken on cue")
            case "callback stops":
                trainer.should_stop = True
            case "loss raises":
                module.loss.after_update = lambda _: 1 / 0
