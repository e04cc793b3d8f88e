"""`rlplat doctor OVERRIDES`: the checks made before a run, with no training."""

from pathlib import Path

from rlplat.console import out, quiet_libraries
from rlplat.runs.compose import App, checked


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        out.print(
            "usage: rlplat doctor [OVERRIDES]\n\n"
            "Checks the run that `rlplat train OVERRIDES` would make."
        )
        return
    app = App(arguments)
    composed = app.compose(app.overrides)
    cfg = checked(composed)
    with quiet_libraries():
        from rlplat.runs import preflight

        plan = preflight.check(cfg, Path(str(composed.hydra.run.dir)).absolute())
    out.print(plan.table())
    out.print(
        f"{cfg.agent.name} on {cfg.env.name} fits. A probe step and a trial update both worked."
    )
