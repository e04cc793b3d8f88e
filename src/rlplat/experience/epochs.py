"""From an on-policy rollout to the minibatches of its epochs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlplat.algorithms.actor_critic import ActorCritic
from rlplat.algorithms.base import Algorithm
from rlplat.config import AgentConfig
from rlplat.errors import Refusal
from rlplat.experience.batches import Groups, as_trajectory, blank, by_team, gather, resident
from rlplat.spec import Arrays, Trajectory
from rlplat.system.devices.transfers import at_rest
from rlplat.system.distributed.ranks import ALONE, Ranks


class Epochs(NamedTuple):
    """How a rollout is learnt from."""

    passes: int
    batch_size: int
    """The transitions in a minibatch."""
    sequence_length: int

    @classmethod
    def of(cls, agent: AgentConfig, algorithm: Algorithm) -> Epochs:
        """By the settings that the agent has. With none, a rollout is one batch, used once."""
        steps = agent.unroll_length
        everything = steps * agent.num_envs * len(algorithm.spec.agents)
        length = min(getattr(agent, "sequence_length", steps), steps) if agent.recurrent else 1
        return cls(getattr(agent, "epochs", 1), getattr(agent, "batch_size", everything), length)


class Rollout:
    """One policy's rows `[T + 1, B, N, …]`, with what its algorithm's `prepare` makes of them."""

    def __init__(
        self,
        algorithm: Algorithm,
        rows: Arrays,
        device: torch.device,
        policy: str | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._device, self._policy, self._ranks = device, policy, ranks
        spec, in_teams = algorithm.spec, _learns_from_teams(algorithm)
        joins_state = algorithm.uses_state and not spec.state_size
        if in_teams or joins_state:
            rows = by_team(rows, Groups.of(spec, teams=True))
        slots = range(rows["valid"].shape[2])
        self._groups = Groups([slots] if in_teams else [(slot,) for slot in slots])

        rows = resident(rows, device)
        self.trajectory = as_trajectory(rows, device, policy=policy)
        self._steps = {name: x[:-1] for name, x in rows.items()}
        if joins_state:
            self._steps["state"] = at_rest(algorithm.joint_state(self.trajectory).detach())[:-1]
        with ranks.pooling():
            fixed = algorithm.prepare(self.trajectory)
        for name, values in fixed.items():
            self._require_by_step(name, values)
            if f"extra/{name}" in rows:
                raise Refusal(f"Both act and prepare give an extra called {name}. Rename one.")
            self._steps[f"extra/{name}"] = at_rest(values.detach())

    def _require_by_step(self, name: str, values: Tensor) -> None:
        steps, *others = self.trajectory.valid.shape
        if list(values.shape[1:3]) != others or len(values) < steps:
            raise Refusal(
                f"prepare gave {name} the shape {list(values.shape)}, for a rollout of "
                f"{[steps, *others]}.\nGive it a value for each step and agent: [T, B, N, …]."
            )

    def minibatches(self, epochs: Epochs, rng: np.random.Generator) -> Iterator[Trajectory]:
        """Single steps, or when recurrent short sequences, each of one living agent or team."""
        steps, groups, length = self._steps, self._groups, epochs.sequence_length
        total, ranks = len(steps["valid"]), self._ranks
        acted = groups.any_member(steps["valid"])
        starts = np.array(np.logical_or.reduceat(acted, np.arange(0, total, length)).nonzero())
        own, (everyones,) = starts.shape[1], ranks.totals(starts.shape[1])
        columns = epochs.batch_size * ranks.size // (length * groups.slots.shape[1])
        if not (count := -(-everyones // max(1, columns))):
            return
        for _ in range(epochs.passes):
            shuffled = starts.take(rng.permutation(own), 1)
            for chunks, envs, chosen in np.array_split(shuffled, count, axis=1):
                if len(chunks):
                    times = chunks * length + np.arange(length)[:, None]
                    batch = gather(steps, np.minimum(times, total - 1), envs, groups, chosen)
                    if total % length:
                        batch["valid"][times >= total] = False
                else:  # Another learner has more steps than this one.
                    batch = blank(steps, length, groups)
                yield as_trajectory(batch, self._device, False, self._policy)


def _learns_from_teams(algorithm: Algorithm) -> bool:
    """A central critic needs only the state, which each agent's step can carry by itself."""
    central = isinstance(algorithm, ActorCritic) and algorithm.central
    return type(algorithm).uses_state or (algorithm.uses_state and not central)
