"""Plays an actor in its environments, and gives rows of the data contract."""

from __future__ import annotations

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from rlplat.config import Config, OffPolicyConfig
from rlplat.envs.vector import VectorEnv
from rlplat.experience.actor import Actor
from rlplat.experience.batches import Rows, belongs_on_gpu
from rlplat.experience.episode_statistics import EpisodeStatistics
from rlplat.experience.guard import Faults, StepGuard
from rlplat.experience.queue import StepQueue
from rlplat.spec import Arrays, Tensors
from rlplat.system.devices import arrays
from rlplat.system.devices.transfers import CPU, sent_home, wait_for
from rlplat.system.heartbeat import beat
from rlplat.system.seeding import LIGHT, restore_globals, save_globals
from rlplat.tally import Tally

log = logging.getLogger(__name__)

_AFTER = ("alive", "first", "valid", "done", "episode", "success", "won", "logged")
"""What the host reads of the step buffer after each step."""


class _Step(NamedTuple):
    row: Tensors
    after: Tensors
    faults: Faults | None


class Collector:
    """Acting, stepping and recording are tensor code, on the environments' device.

    The host then reads each step's flags and rewards, to keep the books. With the environments on
    a GPU, it reads a whole rollout's after one wait.

    Args:
        cfg: The run's settings.
        envs: The environments.
        actor: Chooses their actions.
        tally: Gets the counts, the finished episodes and the NaN events.
        learning: Whether the rows are to be learnt from. If not, each step is a row as it stands.
    """

    def __init__(
        self, cfg: Config, envs: VectorEnv, actor: Actor, tally: Tally, learning: bool = True
    ) -> None:
        self.envs, self.actor, self.tally, self._cfg = envs, actor, tally, cfg
        spec, num_envs = envs.spec, len(envs.buffer["done"])
        self.episode_statistics = EpisodeStatistics(spec, num_envs)
        self._guard = StepGuard(envs, tally, cfg.health.nan_reports)
        as_teams = isinstance(cfg.agent, OffPolicyConfig) and cfg.agent.sampling.teams
        teams = spec.teams if as_teams and spec.shared_reward and not spec.turn_based else ()
        self._queue = StepQueue(spec, num_envs, not (learning and spec.rows_may_lag), teams)
        self._view = list(spec.view_layout())
        self._actions = [f"action/{name}" for name in spec.heads]
        self._results = [name for name in spec.step_layout() if name not in self._actions]
        self._under_way: Tensors | None = None
        self._unread: list[_Step] = []
        self._after: Arrays = envs.buffer
        self.clock: int | None = None
        """The run's step, for `env.schedules`, where `tally` does not count it."""

    def begin(self) -> None:
        """Chooses actions and sets the environments going. The caller may learn meanwhile."""
        if not self._queue.ready:
            self._send()

    def finish(self) -> Rows:
        """The next row, `[B, N, …]`."""
        if self._under_way is not None:
            self._receive()
            self._read()
        return self._next_row(1)

    def step(self) -> Rows:
        return self._next_row(1)

    def unroll(self, rows: Rows) -> None:
        """Fills `[T + 1, B, N, …]`: T steps, and the view after the last."""
        steps = len(rows["valid"]) - 1
        for t in range(steps):
            row = self._next_row(steps - t)
            for name, place in rows.items():
                place[t] = row[name]
        latest = {name: self._after.get(name, self.envs.buffer[name]) for name in self._view}
        if seating := self.actor.seating:
            latest |= {name: latest[name] & seating.ours for name in ("alive", "valid")}
        for name, values in self._queue.next_view(latest).items():
            rows[name][steps] = arrays.like(values, rows[name])

    def _next_row(self, wanted: int) -> Rows:
        """On a GPU it takes the steps for all the `wanted` rows, before it waits."""
        ahead = 1 if self.envs.device == CPU else wanted * (2 if self.envs.spec.lockstep else 1)
        while not self._queue.ready:
            for _ in range(ahead):
                self._send()
                self._receive()
            self._read()
        return self._queue.pop()

    def _send(self) -> None:
        now = self.envs.tensors
        view = {name: now[name].clone() for name in self._view}
        if self.actor.seating:
            self.actor.seating.attend(self.envs.buffer)
        self._under_way = row = view | self.actor.act(view)
        for name in self._actions:
            now[name].copy_(row[name])
        if self.envs.spec.lockstep:
            row["held"] = sent_home(now["held"].clone())
        self.envs.buffer["clock"][:] = self.tally.steps if self.clock is None else self.clock
        self.envs.send()

    def _receive(self) -> None:
        row, now, self._under_way = self._under_way or {}, self.envs.tensors, None
        faults = self._guard.apply(row, self.envs.receive())
        beat()
        row |= {name: now[name].clone() for name in self._results}
        after = {}
        if self.envs.device != CPU:
            row |= {
                name: sent_home(x) for name, x in row.items() if not belongs_on_gpu(name, x.dtype)
            }
            after = {name: sent_home(now[name]) for name in _AFTER if name in now}
        self._unread.append(_Step(row, after, faults))

    def _read(self) -> None:
        wait_for(self.envs.device)
        for tensors, after, faults in self._unread:
            row: Rows = {name: x.numpy() if x.is_cpu else x for name, x in tensors.items()}
            self._after = {name: x.numpy() for name, x in after.items()} or self.envs.buffer
            moved = ~row.pop("held", np.zeros_like(row["done"]))
            self._guard.report(row, faults)
            for env in faults.abandoned.nonzero()[:, 0].tolist() if faults else ():
                self.episode_statistics.close(env, math.nan)
            self._count(row, self._after)
            self._queue.push(self._for_learning(row), self._after, moved)
        self._unread.clear()

    def _count(self, row: Rows, after: Arrays) -> None:
        tally, statistics, seating = self.tally, self.episode_statistics, self.actor.seating
        valid = row["valid"]
        stepped = valid.any(1)
        statistics.add(row["reward"], valid)
        if statistics.info_keys:
            statistics.add_info(after["logged"], stepped)
        tally.steps += int(np.count_nonzero(stepped))
        tally.agent_steps += int(np.count_nonzero(valid & seating.ours if seating else valid))
        for env in after["done"].nonzero()[0].tolist():
            ours = seating.ours[env] if seating and not seating.ours[env].all() else None
            episode = statistics.close(env, float(after["success"][env]), ours, after["won"][env])
            if episode and seating and ours is not None:
                episode = episode._replace(past_self=int(seating.past_self[env]))
            if episode:
                tally.episodes += 1
                tally.finished.append(episode)

    def _for_learning(self, row: Rows) -> Rows:
        """Rewards are clipped and scaled, and nothing is learnt from an opponent's seats."""
        if self._cfg.env.clip_rewards or self.envs.spec.clips_rewards:
            row["reward"] = row["reward"].clip(-1, 1)
        if self._cfg.agent.reward_scale != 1:
            row["reward"] = row["reward"] * self._cfg.agent.reward_scale
        if seating := self.actor.seating:
            row |= {name: row[name] * seating.ours for name in ("alive", "valid", "reward")}
        return row

    def state_dict(self) -> dict[str, Any]:
        return {
            "histories": self.envs.histories(),
            "buffer": dict(self.envs.buffer),
            "statistics": self.episode_statistics.totals,
            "actor": self.actor.state_dict(),
            "queue": self._queue.state_dict(),
            "generators": save_globals(LIGHT),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        broken = self.envs.resume(arrays.to_numpy(saved["buffer"]), saved["histories"])
        for name, totals in self.episode_statistics.totals.items():
            totals[...] = saved["statistics"][name].numpy()
        self.actor.load_state_dict(saved["actor"])
        self._queue.load_state_dict(saved["queue"], self.envs.device)
        restore_globals(saved["generators"])
        for env in broken:
            self.episode_statistics.close(env, math.nan)
        if broken:
            log.warning(
                "%d of %d episodes in flight cannot be restored, so they restart.\n"
                "Training goes on soundly, but not bit for bit as it would have.",
                *(len(broken), len(saved["histories"])),
            )
