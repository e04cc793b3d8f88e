"""The raw returns and lengths of the episodes in flight."""

import math

import numpy as np

from rlplat.envs.teams import named_teams, sides_of
from rlplat.spec import Arrays, EnvSpec, allocate
from rlplat.tally import Episode


class EpisodeStatistics:
    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        slots, teams = len(spec.agents), len(spec.teams)
        self._membership = np.zeros((slots, teams))
        for team, members in enumerate(spec.teams):
            self._membership[list(members), team] = 1
        self._shared = spec.shared_reward
        self._named, self._sides = named_teams(spec), list(sides_of(spec).values())
        self._turn_based, self._opposed = spec.turn_based, set(spec.opposed)
        self._alone = slots == 1 and not self._named
        self.totals: Arrays = allocate(
            {
                "reward": ((num_envs, slots), "float64"),
                "length": ((num_envs, slots), "int64"),
                "shared_reward": ((num_envs, teams), "float64"),
            }
        )
        self.info_keys = list(spec.info)
        self._reducers = np.array(list(spec.info.values()))
        if spec.info:
            self.totals |= allocate(
                dict.fromkeys(("info", "reports"), ((num_envs, len(spec.info)), "float64"))
            )

    def add(self, reward: np.ndarray, valid: np.ndarray) -> None:
        """`reward` is what a step paid to anyone. It counts for each that ever acts."""
        self.totals["reward"] += reward
        self.totals["length"] += valid
        if self._shared:
            # What is paid to those who have left counts only once the whole team has.
            in_play = (valid @ self._membership > 0) @ self._membership.T > 0
            rewarded = reward != 0 if self._turn_based else np.where(in_play, valid, reward != 0)
            members = np.maximum(rewarded @ self._membership, 1)
            self.totals["shared_reward"] += (reward * rewarded) @ self._membership / members

    def add_info(self, values: np.ndarray, stepped: np.ndarray) -> None:
        """`values` `[B, keys]` are NaN where a step has none."""
        so_far, reports, how = self.totals["info"], self.totals["reports"], self._reducers
        reported = np.isfinite(values) & stepped[:, None]
        combined = np.where(how == "max", np.maximum(so_far, values), so_far + values)
        np.copyto(
            so_far, np.where((how == "last") | (reports == 0), values, combined), where=reported
        )
        reports += reported

    def _info_of(self, env: int) -> tuple[tuple[str, float], ...]:
        if not self.info_keys:
            return ()
        parts = (self._reducers, self.totals["info"][env], self.totals["reports"][env])
        return tuple(
            (key, float(value / reports if how == "mean" else value))
            for key, how, value, reports in zip(self.info_keys, *parts, strict=True)
            if reports
        )

    def close(
        self,
        env: int,
        success: float,
        ours: np.ndarray | None = None,
        won: np.ndarray | None = None,
    ) -> Episode | None:
        """This environment's episode, if it has had a step. Its totals start again from zero.

        Against an opponent it is that of the seats `ours`. `won` is as in a buffer.
        """
        reward, length, shared, *_ = (totals[env] for totals in self.totals.values())
        played, episode = length > 0, None
        if self._turn_based:  # A game may be over before everyone has had a turn.
            played |= reward != 0
        reward = reward * played
        if self._alone and played[0]:
            total, steps = reward.item(), float(length[0])
            episode = Episode(env, total, steps, total, success, (), self._info_of(env))
        elif played.any():
            counted = played if ours is None else (played & ours if played[ours].any() else ours)
            count, own = np.count_nonzero(counted), reward * counted
            present = counted @ self._membership > 0
            by_team = shared * present if self._shared else own @ self._membership
            means = (
                own.sum() / count,
                length[counted].sum() / count,
                by_team.sum() / present.sum(),
            )
            named = tuple(
                (name, float(reward[slots].sum() / members))
                for name, slots in self._named.items()
                if (members := np.count_nonzero(played[slots]))
                and (ours is None or ours[slots[0]] or slots[0] in self._opposed)
            )
            total, steps, team = map(float, means)
            score = math.nan if ours is None else self._score(total, reward, played, ours, won)
            episode = Episode(env, total, steps, team, success, named, self._info_of(env), score)
        for totals in self.totals.values():
            totals[env] = 0
        return episode

    def _score(
        self,
        own: float,
        reward: np.ndarray,
        played: np.ndarray,
        ours: np.ndarray,
        won: np.ndarray | None,
    ) -> float:
        """As the game says; or else by our mean return against that of the best other side."""
        if won is not None and won.any():
            return (1.0 + int(won[ours].max() > 0) - int(won[~ours].max() > 0)) / 2
        best = max(
            reward[slots].sum() / max(1, np.count_nonzero(played[slots]))
            for slots in self._sides
            if not ours[slots[0]]
        )
        return 0.5 if math.isclose(own, best, abs_tol=1e-9) else float(own > best)
