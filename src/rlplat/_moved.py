"""The class paths that the settings of earlier releases' runs hold, and where each is now."""

MODULES = {
    "envs.beacon": "envs.tasks.beacon",
    "envs.routing": "envs.tasks.routing",
    "envs.two_step": "envs.tasks.two_step",
    "losses.a3c": "algorithms.a3c",
    "losses.impala": "algorithms.impala",
    "losses.ppo": "algorithms.ppo",
    "losses.q_learning": "algorithms.dqn",
}
NAMES = {
    "A3cConfig": "algorithms.a3c.A3cConfig",
    "A3cModule": "modules.hogwild.HogwildModule",
    "AsyncQConfig": "algorithms.async_q.AsyncQConfig",
    "AsyncQModule": "modules.hogwild.HogwildModule",
    "DqnConfig": "algorithms.dqn.DqnConfig",
    "DqnModule": "modules.off_policy.OffPolicyModule",
    "ImpalaConfig": "algorithms.impala.ImpalaConfig",
    "ImpalaModule": "modules.actor_learner.ActorLearnerModule",
    "PolicyGradientConfig": "algorithms.actor_critic.PolicyGradientConfig",
    "PpoConfig": "algorithms.ppo.PpoConfig",
    "PpoModule": "modules.on_policy.OnPolicyModule",
    "QConfig": "algorithms.dqn.QConfig",
    "ReplayConfig": "algorithms.dqn.ReplayConfig",
    "TeamQConfig": "algorithms.team_q.TeamQConfig",
    "TeamQModule": "modules.off_policy.OffPolicyModule",
}


def current_path(path: str) -> str:
    """Today's dotted path of a module or a class. Any other text comes back as it is."""
    if not path.startswith("rlplat."):
        return path
    inner = path.removeprefix("rlplat.")
    if renamed := NAMES.get(inner.rpartition(".")[2]):
        return f"rlplat.{renamed}"
    for old, new in MODULES.items():
        if f"{inner}.".startswith(f"{old}."):
            return f"rlplat.{new}{inner.removeprefix(old)}"
    return path
