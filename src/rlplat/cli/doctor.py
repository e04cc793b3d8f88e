"""`rlplat doctor OVERRIDES`: the checks made before a run, with no training."""

from rlplat.runs.compose import App, checked
from rlplat.system.console import out, quiet_libraries


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        out.print(
            "usage: rlplat doctor [OVERRIDES]\n\n"
            "Checks the run or sweep that `rlplat train OVERRIDES` would make."
        )
        return
    app = App(arguments)
    if app.multirun:
        from rlplat.sweeps import conduct

        conduct.check(app)
        out.print("The sweep passes every check that comes before its first job.")
        return
    composed, folder = app.compose_run()
    cfg = checked(composed)
    with quiet_libraries():
        from rlplat.runs import preflight

        plan = preflight.check(cfg, folder)
    out.print(plan.table())
    out.print(
        f"{cfg.agent.name} on {cfg.env.name} fits. A probe step and a trial update both worked."
    )
