"""Sweeps whose jobs wait, in the middle of training, for the test to let them go."""

from pathlib import Path

from support.commands import summary, sweep

STEPS = 1500


def hold(*jobs):
    for job in jobs:
        Path(f"{job}.pid").unlink(missing_ok=True)
        Path(f"{job}.hold").touch()


def release(*jobs):
    for job in jobs:
        Path(f"{job}.hold").unlink()


def are_held(*jobs):
    return lambda: all(Path(f"{job}.pid").exists() for job in jobs)


def pid_of(job):
    return int(Path(f"{job}.pid").read_text())


def statuses(count):
    return [summary(f"sweep/{job}").get("status") for job in range(count)]


def held_sweep(count, *overrides):
    """Returns once every job is training."""
    hold(*range(count))
    settings = ["env.id=support.held:Held-v0", f"seed=range({count})", f"total_steps={STEPS}"]
    settings += ["agent.num_envs=1", "+env.kwargs.hold=${hydra:job.num}.hold"]
    running = sweep("ppo", "Counter", *settings, *overrides)
    running.until(are_held(*range(count)))
    return running
