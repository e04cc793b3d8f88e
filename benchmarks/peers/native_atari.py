"""ale-py's native vector environment, set up as `rlplat.envs.adapters.atari` sets it up."""

from typing import Any

import ale_py


def open_native(env: dict[str, Any], count: int, **more: Any) -> ale_py.AtariVectorEnv:
    return ale_py.AtariVectorEnv(
        env["game"],
        num_envs=count,
        repeat_action_probability=env["sticky_actions"],
        noop_max=env["noop_max"],
        max_num_frames_per_episode=env["max_frames"],
        reward_clipping=env["clip_rewards"],
        **more,
    )


def gymnasium_id(env: dict[str, Any]) -> str:
    """The same game, for a peer's Python wrappers."""
    return f"{env['game'].capitalize()}NoFrameskip-v4"
