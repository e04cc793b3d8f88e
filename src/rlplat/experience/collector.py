"""Plays an actor in its environments, one row of the data contract at a time."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rlplat.config import Config
from rlplat.envs.small_arrays import copier, count, finite_check, is_finite
from rlplat.envs.vector import VectorEnv
from rlplat.experience.actor import Acting
from rlplat.experience.episode_statistics import EpisodeStatistics
from rlplat.spec import Arrays
from rlplat.system.heartbeat import beat
from rlplat.system.seeding import (
    LIGHT,
    restore_generator,
    restore_globals,
    save_generator,
    save_globals,
)
from rlplat.tally import Episode, NanEvent, Tally

log = logging.getLogger(__name__)


class Collector:
    """Nothing that is not finite, and nothing half-written, gets past this into a row."""

    def __init__(self, cfg: Config, envs: VectorEnv, actor: Acting, tally: Tally) -> None:
        self.envs, self.actor, self.tally = envs, actor, tally
        self._cfg, spec, frame = cfg, envs.spec, envs.frame
        self.row, self.scoreboard = actor.row, EpisodeStatistics(spec, len(frame["over"]))
        self._view = list(spec.view_layout())
        self._actions = [f"action/{name}" for name in spec.heads]
        self._floats = [name for name in (*self._view, "reward") if frame[name].dtype.kind == "f"]
        self._all_finite = finite_check([frame[name] for name in self._floats])
        self._clips = cfg.env.clip_rewards or spec.clips_rewards
        self._shapes_rewards = self._clips or cfg.agent.reward_scale != 1
        self._take_view = copier((self.row[name], frame[name]) for name in self._view)
        self._give_actions = copier((frame[name], self.row[name]) for name in self._actions)
        results = ("reward", "terminated", "truncated")
        self._take_results = copier((self.row[name], frame[name]) for name in results)
        self._seating = actor.seating()
        self._ours = self._seating.get("ours")
        self._streaks: dict[int, int] = {}
        self._reports_left = cfg.health.nan_reports
        self._scheduled = bool(cfg.env.schedules)
        self.clock: int | None = None
        """The run's step, for `env.schedules`, where `tally` does not count it."""

    def begin(self) -> None:
        """Choose actions and set the environments going. The caller may learn meanwhile."""
        frame = self.envs.frame
        self._take_view()
        self.actor.attend(frame)
        self.actor.act()
        self._give_actions()
        if self._scheduled:
            frame["clock"][:] = self.tally.steps if self.clock is None else self.clock
        self.envs.send()

    def finish(self) -> Arrays:
        """The completed row `[B, N, …]`, which the next step overwrites."""
        row, frame, tally = self.row, self.envs.frame, self.tally
        for copy in self.envs.receive():
            self._abandon(copy)
        beat()
        if self._streaks or not self._all_finite():
            self._drop_non_finite()

        reward, valid = frame["reward"], row["valid"]
        self._take_results()
        if self._shapes_rewards:
            row["reward"][...] = self._shaped(reward)

        self.scoreboard.add(reward, valid)
        if valid.shape[1] > 1 and np.count_nonzero(frame["late_reward"]):
            self.scoreboard.add_late(frame["late_reward"], valid)
        if self.scoreboard.info_keys:
            self.scoreboard.add_info(frame["info"], np.asarray(valid.any(1)))
        agent_steps = count(valid)
        tally.steps += agent_steps if valid.shape[1] == 1 else count(np.asarray(valid.any(1)))
        if self._ours is not None:  # Nothing is learnt from an opponent's seats.
            valid &= self._ours
            row["alive"] &= self._ours
            agent_steps = count(valid)
        tally.agent_steps += agent_steps
        for copy in frame["over"].nonzero()[0].tolist() if count(frame["over"]) else ():
            if episode := self.close(copy, float(frame["success"][copy]), frame["won"][copy]):
                tally.episodes += 1
                tally.finished.append(episode)
        return row

    def _shaped(self, reward: np.ndarray) -> np.ndarray:
        """As the learner is given it."""
        return (reward.clip(-1, 1) if self._clips else reward) * self._cfg.agent.reward_scale

    def close(self, copy: int, success: float, won: np.ndarray | None = None) -> Episode | None:
        if self._ours is None or self._ours[copy].all():
            return self.scoreboard.close(copy, success)
        episode = self.scoreboard.close(copy, success, self._ours[copy], won)
        return episode and episode._replace(past_self=int(self._seating["past_self"][copy]))

    def step(self) -> Arrays:
        self.begin()
        return self.finish()

    def unroll(self, rows: Arrays) -> None:
        """Fill `[T + 1, B, N, …]`: T steps, and the view after the last."""
        steps = len(rows["valid"]) - 1
        for t in range(steps):
            for name, values in self.step().items():
                rows[name][t] = values
        for name in self._view:
            rows[name][steps] = self.next_view(name)

    def next_view(self, name: str) -> np.ndarray:
        view = self.envs.frame[name]
        return view & self._ours if self._ours is not None and name in ("alive", "valid") else view

    def _abandon(self, copy: int) -> None:
        """Drop this environment's step, and give up its episode: the next step starts another."""
        frame = self.envs.frame
        self.row["valid"][copy] = False
        for name in (*self._view, "reward", "late_reward", "terminated", "truncated"):
            frame[name][copy] = 0
        frame["over"][copy] = True
        self.scoreboard.close(copy, math.nan)

    def _drop_non_finite(self) -> None:
        frame = self.envs.frame
        # Many tasks terminate because their state has blown up. That step and its reward are sound.
        ended = frame["terminated"] & ~frame["alive"]
        for name in self._floats:
            if name.startswith("obs/"):
                frame[name][ended] = np.nan_to_num(frame[name][ended], nan=0, posinf=0, neginf=0)
        for copy in range(len(frame["over"])):
            bad = [name for name in self._floats if not is_finite(frame[name][copy])]
            if not bad:
                if self.row["valid"][copy].any():
                    self._streaks.pop(copy, None)
                continue
            self._streaks[copy] = self._streaks.get(copy, 0) + 1
            kind = "reward" if bad == ["reward"] else "observation"
            event = NanEvent(kind, self._streaks[copy], bad[0], self.envs.worker_of(copy))
            if self._reports_left:
                self._reports_left -= 1
                before = {
                    name: np.array(self.row[name][copy]) for name in self._view + self._actions
                }
                event.evidence = {
                    "before": before,
                    "after": {n: frame[n][copy].copy() for n in bad},
                }
            self.tally.report(event)
            if kind == "reward" and not self.envs.spec.turn_based:  # where it may be anyone's
                self.row["valid"][copy], frame["reward"][copy] = False, 0
            else:
                self._abandon(copy)

    def state_dict(self) -> dict[str, Any]:
        return {
            "histories": self.envs.histories(),
            "frame": dict(self.envs.frame),
            "row": self.row,
            "scoreboard": self.scoreboard.totals,
            "hidden": self.actor.hidden,
            "seating": self._seating,
            "rng": save_generator(self.actor.rng),
            "generators": save_globals(LIGHT),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        frame, then = self.envs.frame, {name: x.numpy() for name, x in saved["frame"].items()}
        frame["episode"][:] = then["episode"]
        frame["began"][:] = then.get("began", 0)
        frame["bot"][:] = then.get("bot", 0)
        histories = [
            _to_replay(history, over)
            for over, history in zip(then["over"], saved["histories"], strict=True)
        ]
        restored = self.envs.restore(histories)
        broken = [
            copy
            for copy, over in enumerate(then["over"])
            if not over and not (restored[copy] and self._agrees(then, copy))
        ]
        _fill(frame, then.items())
        _fill(self.row, saved["row"].items())
        _fill(self.scoreboard.totals, saved["scoreboard"].items())
        _fill(self._seating, saved.get("seating", {}).items())
        self.actor.hidden[...] = saved["hidden"].numpy()
        restore_generator(self.actor.rng, saved["rng"])
        restore_globals(saved.get("generators", {}))
        for copy in broken:
            # The saved view stays, as the successor of the last step that was taken.
            frame["valid"][copy], frame["over"][copy] = False, True
            self.scoreboard.close(copy, math.nan)
        if broken:
            log.warning(
                "%d of %d episodes in flight cannot be restored, so they restart.\n"
                "Training goes on soundly, but not bit for bit as it would have.",
                *(len(broken), len(histories)),
            )

    def _agrees(self, then: Arrays, copy: int) -> bool:
        """Whether the replayed episode has come to where the saved one was."""
        frame, acting = self.envs.frame, then["valid"][copy]
        paid = acting & ~then["first"][copy]
        if not np.array_equal(frame["reward"][copy][paid], then["reward"][copy][paid]):
            return False
        return np.array_equal(frame["valid"][copy], acting) and all(
            np.array_equal(frame[name][copy][acting], then[name][copy][acting])
            for name in self._view
            if name.startswith(("obs/", "mask/"))
        )


def _to_replay(history: Any, over: bool) -> Any:
    if isinstance(history, dict):
        return history | {"actions": _to_replay(history["actions"], over)}
    return None if over or history is None else np.asarray(history)


def _fill(arrays: Arrays, saved: Iterable[tuple[str, Any]]) -> None:
    for name, values in saved:
        if name in arrays:  # Earlier releases stored more.
            arrays[name][...] = np.asarray(values)
