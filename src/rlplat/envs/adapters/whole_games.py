"""Atari's batched emulators, made to play whole games for raw rewards whatever they are told.

What they were told to do for learning's sake is then done to the learner's rows, as `env=atari`
does it, so that no score is of clipped rewards or of a single life.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlplat.envs.layers import environments_in

CLIPPING = ("reward_clipping", "reward_clip")
LIVES = ("episodic_life", "life_loss_info")
"""ALE's and EnvPool's names for the settings."""


def hidden_clipping(env: object, given: Mapping[str, Any]) -> str | None:
    """ALE's vector environment clips unless it is told not to, and does not say if it was."""
    kinds = {kind.__name__ for each in environments_in(env) for kind in type(each).__mro__}
    if "AtariVectorEnv" not in kinds or given.get("reward_clipping") is False:
        return None
    return (
        "The entry point makes ALE's vector environment, which clips rewards by default, so scores "
        "would be clipped.\nHave it pass on env.kwargs.reward_clipping=false, and set "
        "env.clip_rewards=true to clip only what is learnt."
    )


class WholeGames:
    def __init__(self, settings: Mapping[str, Any], training: bool) -> None:
        """`settings` are those that the emulator would have had, with its defaults."""
        self.overrides = {name: False for name in (*CLIPPING, *LIVES) if settings.get(name)}
        self.clips_rewards = any(name in self.overrides for name in CLIPPING)
        self._ends_lives = training and any(name in self.overrides for name in LIVES)
        self._lives: Any = 0

    def lives_lost(self, info: Any, restarted: np.ndarray) -> np.ndarray | None:
        """Call it after each step. None unless the learner is to see each life as an episode."""
        if not self._ends_lives:
            return None
        lives = info["lives"] if isinstance(info, Mapping) else [each["lives"] for each in info]
        before, self._lives = self._lives, np.array(lives)
        return np.asarray((self._lives < before) & ~restarted)
