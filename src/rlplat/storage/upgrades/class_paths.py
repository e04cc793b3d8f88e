"""The dotted paths that stored runs hold, and where each module or class is now."""

import re
from typing import Any, TypeVar

from rlplat.system.secrets import map_text

T = TypeVar("T")
_PATH = re.compile(r"(?<![\w./])rlplat\.([\w.]+)")
_ADAPTERS = (
    *("aec", "atari", "envpool", "gym", "gym_vector", "lbf", "minatar", "nmmo", "openspiel"),
    *("pettingzoo", "sc2", "smax", "whole_games"),
)
MOVED = {
    **{f"envs.{name}": f"envs.adapters.{name}" for name in _ADAPTERS},
    "sweeps.search.Search": "sweeps.search.study.Search",
}
"""Each module or class that has moved since format 3. Add a move here, and nowhere else."""

# Where format 1 had them.
_FIRST_MODULES = {
    "envs.beacon": "envs.tasks.beacon",
    "envs.routing": "envs.tasks.routing",
    "envs.two_step": "envs.tasks.two_step",
    "losses.a3c": "algorithms.a3c",
    "losses.impala": "algorithms.impala",
    "losses.ppo": "algorithms.ppo",
    "losses.q_learning": "algorithms.dqn",
}
_FIRST_NAMES = {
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
_MODULE_OF_AGENTS_WITH = {
    "mixer": "modules.team_q.TeamQModule",
    "buffer_size": "modules.dqn.DqnModule",
    "epsilon_end_max": "modules.async_q.AsyncQModule",
}
_OTHER_MODULES = ("modules.a3c.A3cModule", "modules.impala.ImpalaModule", "modules.ppo.PpoModule")


def with_current_paths(stored: T) -> T:
    """Plain data, with today's path for each of rlplat's that its text holds."""

    def current(found: re.Match[str]) -> str:
        return "rlplat." + _moved(_in_format_3(found[1]), MOVED)

    upgraded: T = map_text(stored, "", lambda text, _: _PATH.sub(current, text))
    return upgraded


def with_format_3_paths(settings: T) -> T:
    """Undoes the moves in `MOVED`."""
    back = {new: old for old, new in MOVED.items()}

    def earlier(found: re.Match[str]) -> str:
        return "rlplat." + _moved(found[1], back)

    undone: T = map_text(settings, "", lambda text, _: _PATH.sub(earlier, text))
    return undone


def format_1_path(path: str, group: dict[str, Any]) -> str:
    """What format 1 held for a path of format 3, among the settings `group`."""
    name = path.rpartition(".")[2]
    candidates = [old for setting, old in _MODULE_OF_AGENTS_WITH.items() if setting in group]
    candidates += _OTHER_MODULES
    candidates += [f"config.{name}"] if name in _FIRST_NAMES and name.endswith("Config") else []
    candidates += [old + tail for old in _FIRST_MODULES for tail in ("", f".{name}")]
    return next((f"rlplat.{x}" for x in candidates if f"rlplat.{_in_format_3(x)}" == path), path)


def _in_format_3(path: str) -> str:
    return _FIRST_NAMES.get(path.rpartition(".")[2]) or _moved(path, _FIRST_MODULES)


def _moved(path: str, moves: dict[str, str]) -> str:
    for old, new in moves.items():
        if f"{path}.".startswith(f"{old}."):
            return new + path.removeprefix(old)
    return path
