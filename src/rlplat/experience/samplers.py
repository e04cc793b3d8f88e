"""Ways of drawing batches from replay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from typing import Any

import numpy as np

from rlplat.config import OffPolicyConfig
from rlplat.errors import RunFailed
from rlplat.experience.batches import Groups
from rlplat.experience.replay import Replay
from rlplat.spec import Arrays

MAX_DRAWS = 64


class Sampler(ABC):
    def __init__(self, replay: Replay, groups: Groups, rng: np.random.Generator) -> None:
        self.replay, self.groups, self.rng = replay, groups, rng

    @abstractmethod
    def sample(self, size: int) -> Arrays | None:
        """A batch `[T + 1, size, K, …]`, or None while there is nothing to draw."""

    def added(self) -> None:  # noqa: B027
        """Called after each row is appended."""

    def follow(self, agent: OffPolicyConfig, step: int) -> None:  # noqa: B027
        """Called before each draw, to take up settings that have moved."""

    def learnt(self, errors: Any) -> None:  # noqa: B027
        """Called with the tensor of errors `[T, size, …]` of the batch last drawn."""

    def forget(self, rows: np.ndarray) -> None:  # noqa: B027
        """Called with the rising numbers of rows that a resume could not restore."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:  # noqa: B027
        pass

    def regrouped(self, saved: dict[str, Any], overlap: np.ndarray) -> dict[str, Any]:
        """A state saved under other groups. `overlap[then, now]`: these two share an agent."""
        return saved


class Sequences(Sampler):
    """`steps` rows from any step at which a group acted, after `burn_in` rows before it."""

    def __init__(
        self, replay: Replay, groups: Groups, rng: np.random.Generator, steps: int, burn_in: int = 0
    ) -> None:
        super().__init__(replay, groups, rng)
        self.steps, self.burn_in = steps, burn_in
        self._rows = np.arange(-burn_in, steps + 1)[:, None]

    def sample(self, size: int) -> Arrays | None:
        starts = self._draw(size)
        return None if starts is None else self.read(*starts)

    def read(self, times: np.ndarray, copies: np.ndarray, chosen: np.ndarray) -> Arrays:
        return self.replay.read(times + self._rows, copies, self.groups, chosen)

    def _draw(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Uniform over valid starts, by rejection: there is no index to keep or to save."""
        replay, groups = self.replay, self.groups
        first = replay.oldest + self.burn_in
        rows, per_row = replay.count - self.steps - first, replay.copies * len(groups)
        if rows <= 0:
            return None
        valid, found = replay.arrays["valid"], None
        for attempt in range(MAX_DRAWS):
            offsets = self.rng.random(size * (2 + 4 * attempt)) * (rows * per_row)
            drawn = offsets.astype(np.int64) + first * per_row
            if valid.shape[2] == 1:
                drawn = drawn.compress(valid.take(drawn % valid.size))
            else:
                places, chosen = np.divmod(drawn, len(groups))
                starts = places[:, None] * valid.shape[2] % valid.size
                drawn = drawn[valid.take(starts + groups.slots.take(chosen, 0)).any(1)]
            found = drawn if found is None else np.concatenate([found, drawn])
            if len(found) >= size:
                places, chosen = _divmod(found[:size], len(groups))
                return *_divmod(places, replay.copies), chosen
        return None


def _divmod(values: np.ndarray, divisor: int) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(values, divisor) if divisor > 1 else (values, np.zeros(len(values), np.int64))


class Transitions(Sequences):
    """Single transitions that each stand for up to `steps` steps, so only two rows are read."""

    def __init__(
        self, replay: Replay, groups: Groups, rng: np.random.Generator, steps: int, gamma: float
    ) -> None:
        super().__init__(replay, groups, rng, steps)
        self.gamma = gamma

    def follow(self, agent: OffPolicyConfig, step: int) -> None:
        self.gamma = agent.gamma

    def read(self, times: np.ndarray, copies: np.ndarray, chosen: np.ndarray) -> Arrays:
        replay = self.replay
        if self.steps == 1:
            return super().read(times, copies, chosen)
        ahead = np.arange(self.steps)[:, None, None]
        rows = (times[:, None] + ahead) % replay.capacity
        index = (rows, copies[:, None], self.groups.slots[chosen])
        valid, reward, terminated, truncated = (
            replay.arrays[name][index] for name in ("valid", "reward", "terminated", "truncated")
        )
        valid[1:] &= ~(terminated | truncated)[:-1]
        counted = np.logical_and.accumulate(valid)
        span = _shared_span(counted, terminated)
        counted &= ahead < span[:, None]
        batch = replay.read(np.stack([times, times + span]), copies, self.groups, chosen)
        batch["reward"][0] = (self.gamma**ahead * reward * counted).sum(0)
        batch["terminated"][0] = (terminated & counted).any(0)
        batch["extra/span"] = np.full_like(batch["reward"], span[:, None])
        return batch


def _shared_span(counted: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """`[M]` from `[steps, M, K]`. A team has one next row, which all who bootstrap must reach."""
    spans = counted.sum(0)
    bootstraps = counted[0] & ~(terminated & counted).any(0)
    span: np.ndarray = np.where(bootstraps, spans, spans.max(1, keepdims=True)).min(1)
    return span


class Episodes(Sampler):
    """Whole episodes, padded to the longest in the batch."""

    def __init__(self, replay: Replay, groups: Groups, rng: np.random.Generator) -> None:
        super().__init__(replay, groups, rng)
        self._began = np.zeros(replay.copies, np.int64)
        self._episodes: deque[tuple[int, int, int, int]] = deque()
        """Each is a first row, a last row, an environment and a group."""

    def added(self) -> None:
        replay = self.replay
        last = replay.count - 1
        for copy in replay.arrays["over"][last % replay.capacity].nonzero()[0].tolist():
            first, self._began[copy] = int(self._began[copy]), last + 1
            valid = replay.arrays["valid"][np.arange(first, last) % replay.capacity, copy]
            for group in self.groups.any_member(valid.any(0)).nonzero()[0].tolist():
                self._episodes.append((first, last, copy, group))
        if self._began.min() < replay.oldest:
            raise RunFailed(
                f"An episode is longer than the {replay.capacity} steps that replay holds of each "
                "copy.\nRaise agent.buffer_size, or use agent.replay=sequences."
            )
        while self._episodes and self._episodes[0][0] < replay.oldest:
            self._episodes.popleft()

    def sample(self, size: int) -> Arrays | None:
        drawn: list[tuple[int, int, int, int]] = []
        while self._episodes and len(drawn) < size:
            # Episodes are listed as they end, so a long one behind the first may be overwritten.
            picks = self.rng.integers(len(self._episodes), size=size - len(drawn)).tolist()
            drawn += [e for i in picks if (e := self._episodes[i])[0] >= self.replay.oldest]
        if not drawn:
            return None
        first, last, copies, chosen = np.array(drawn).T
        times = first + np.arange((last - first).max() + 1)[:, None]
        batch = self.replay.read(np.minimum(times, last), copies, self.groups, chosen)
        batch["alive"][times > last] = False
        return batch

    def forget(self, rows: np.ndarray) -> None:
        self._episodes = deque(
            episode
            for episode in self._episodes
            if rows.searchsorted(episode[0]) == rows.searchsorted(episode[1], "right")
        )

    def state_dict(self) -> dict[str, Any]:
        return {"began": self._began, "episodes": np.array(self._episodes, np.int64)}

    def regrouped(self, saved: dict[str, Any], overlap: np.ndarray) -> dict[str, Any]:
        episodes = dict.fromkeys(
            (*where, now)
            for *where, then in saved["episodes"].tolist()
            for now in overlap[then].nonzero()[0].tolist()
        )
        return saved | {"episodes": np.array(list(episodes))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._began[:] = saved["began"].numpy()
        self._episodes = deque(map(tuple, saved["episodes"].tolist()))
