"""The raw returns and lengths of the episodes in flight."""

import numpy as np

from rlplat.spec import Arrays, EnvSpec, allocate
from rlplat.tally import Episode
from rlplat.teams import named_teams


class EpisodeStatistics:
    def __init__(self, spec: EnvSpec, copies: int) -> None:
        slots, teams = len(spec.agents), len(spec.teams)
        self._membership = np.zeros((slots, teams))
        for team, members in enumerate(spec.teams):
            self._membership[list(members), team] = 1
        self._shared = spec.shared_reward
        self._named = named_teams(spec)
        self.totals: Arrays = allocate(
            {
                "reward": ((copies, slots), "float64"),
                "length": ((copies, slots), "int64"),
                "shared_reward": ((copies, teams), "float64"),
            }
        )
        self.info_keys = list(spec.info)
        self._reducers = np.array(list(spec.info.values()))
        if spec.info:
            self.totals |= allocate(
                dict.fromkeys(("info", "reports"), ((copies, len(spec.info)), "float64"))
            )

    def add(self, reward: np.ndarray, valid: np.ndarray) -> None:
        self.totals["reward"] += reward.astype(np.float64)  # quicker than casting as it adds
        self.totals["length"] += valid.astype(np.int64)
        if self._shared:
            members = np.maximum(valid @ self._membership, 1)
            self.totals["shared_reward"] += reward @ self._membership / members

    def add_info(self, values: np.ndarray, stepped: np.ndarray) -> None:
        """`values` `[B, keys]` are NaN where a step has none."""
        so_far, reports, how = self.totals["info"], self.totals["reports"], self._reducers
        reported = np.isfinite(values) & stepped[:, None]
        combined = np.where(how == "max", np.maximum(so_far, values), so_far + values)
        np.copyto(
            so_far, np.where((how == "last") | (reports == 0), values, combined), where=reported
        )
        reports += reported

    def _info_of(self, copy: int) -> tuple[tuple[str, float], ...]:
        if not self.info_keys:
            return ()
        parts = (self._reducers, self.totals["info"][copy], self.totals["reports"][copy])
        return tuple(
            (key, float(value / reports if how == "mean" else value))
            for key, how, value, reports in zip(self.info_keys, *parts, strict=True)
            if reports
        )

    def add_late(self, reward: np.ndarray, valid: np.ndarray) -> None:
        """Rewards for agents that did not act. They count for those that have acted before."""
        reward = np.where(self.totals["length"] > 0, reward, 0.0)
        self.totals["reward"] += reward
        if self._shared:  # A team with a member in play has had it already.
            members = np.maximum((reward != 0) @ self._membership, 1)
            gone = valid @ self._membership == 0
            self.totals["shared_reward"] += gone * (reward @ self._membership / members)

    def close(self, copy: int, success: float) -> Episode | None:
        """The episode of this copy, if it has had a step. The copy starts again from zero."""
        reward, length, shared, *_ = (totals[copy] for totals in self.totals.values())
        played, episode = length > 0, None
        if count := np.count_nonzero(played):
            by_team = shared if self._shared else reward @ self._membership
            teams = np.count_nonzero(played @ self._membership)
            means = (reward.sum() / count, length.sum() / count, by_team.sum() / teams)
            named = tuple(
                (name, float(reward[slots].sum() / members))
                for name, slots in self._named.items()
                if (members := np.count_nonzero(played[slots]))
            )
            total, steps, team = map(float, means)
            episode = Episode(copy, total, steps, team, success, named, self._info_of(copy))
        for totals in self.totals.values():
            totals[copy] = 0
        return episode
