"""Gymnasium's vector environments, in NumPy or PyTorch, in each of the three autoreset modes."""

from __future__ import annotations

import dataclasses
import functools
import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import create_empty_array

from rlplat.config import LibraryConfig
from rlplat.envs.adapters.gym import SOLO, STEP, find_registration
from rlplat.envs.adapters.registrations import Registered
from rlplat.envs.adapters.vector_info import plain_info, rows_at, stacked_masks
from rlplat.envs.adapters.whole_games import WholeGames, hidden_clipping
from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.game import Misreport, Purpose
from rlplat.envs.layers import each_has, environments_in, layers_of, mask_method
from rlplat.envs.spaces import MASK, describe_spaces, has_mask
from rlplat.spec import EnvSpec
from rlplat.system.devices import arrays

log = logging.getLogger(__name__)

ALE = "ale_py.vector_env:AtariVectorEnv"


class GymVectorGame(BatchedGame):
    """The environment resets by itself, so `reset` mostly hands over what a step has started."""

    independent = False

    @classmethod
    def maker(cls, cfg: LibraryConfig) -> Callable[..., BatchedGame]:
        return Registered(cls, cfg, find_registration(cfg.id), find_registration)

    def __init__(
        self, cfg: LibraryConfig, entry: Any, purpose: Purpose, size: int, seed: int
    ) -> None:
        super().__init__(cfg, purpose, size, seed)
        self._games = WholeGames(self._atari_settings(entry), training=purpose == "train")
        self.env = self._open(entry, cfg.kwargs | self._games.overrides)
        self._kwargs = (entry.kwargs if entry else {}) | cfg.kwargs | self._games.overrides
        self._keys = (MASK, *cfg.log_info, *cfg.keep_info)
        self._tensors_on: Any = None
        """For an environment that takes and gives tensors, their device."""
        self._ended = self._fresh = np.zeros(size, bool)
        """Fresh rows are those whose latest observation is an episode's first."""
        self._latest, self._seeded = Batch(None), False
        self._legal: Any = None

    def _atari_settings(self, entry: Any) -> dict[str, Any]:
        """Empty unless it is Atari's own vector environment, which clips rewards by default."""
        settings = entry.kwargs | self.cfg.kwargs
        own = settings.get("vectorization_mode") in (None, "vector_entry_point")
        return (
            {"reward_clipping": True} | settings if own and entry.vector_entry_point == ALE else {}
        )

    def _open(self, entry: Any, kwargs: dict[str, Any]) -> Any:
        kwargs |= {"render_mode": "rgb_array"} if self.purpose == "video" else {}
        return gymnasium.make_vec(entry, self.size, **kwargs)

    def wrap(self, wrapper: Callable[[Any], Any]) -> None:
        self.env = wrapper(self.env)

    @functools.cached_property
    def _mode(self) -> AutoresetMode:
        return AutoresetMode(self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    @functools.cached_property
    def _names_mode(self) -> bool:
        return "autoreset_mode" in self.env.metadata

    @functools.cached_property
    def _masks(self) -> Callable[..., Any] | None:
        """The vector environment's own `action_masks`, or else those of its environments."""
        if (method := mask_method(self.env)) or not each_has(self.env, "action_masks"):
            return method
        return functools.partial(layers_of(self.env)[-1].call, "action_masks")

    def ignore_masks(self) -> None:
        self._masks, self._keys = None, self._keys[1:]

    def _spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        if not self._names_mode:
            log.warning(
                "%s has no metadata['autoreset_mode'], so it is taken to reset on the step after "
                "an episode's last.",
                self.cfg.id,
            )
        return self.env.single_observation_space, self.env.single_action_space

    def describe(self) -> EnvSpec:
        states = (getattr(env, "state", None) for env in environments_in(self.env))
        self.has_unread_state = any(map(callable, states))
        self.flaw = hidden_clipping(self.env, self._kwargs)
        first = self.reset(np.ones(self.size, bool), np.zeros(self.size, int))
        spec = describe_spaces(
            {SOLO: self._spaces()},
            masked=has_mask({SOLO: first.obs}, {SOLO: first.info}),
            channels=self.cfg.channels,
        )
        lockstep = self._mode != AutoresetMode.NEXT_STEP
        return dataclasses.replace(spec, lockstep=lockstep, clips_rewards=self._games.clips_rewards)

    def reset(self, which: np.ndarray, seeds: np.ndarray) -> Batch:
        fresh, self._fresh = self._fresh, np.zeros(self.size, bool)
        if not np.count_nonzero(which & ~fresh):
            return self._latest
        # Seeded once, by its first row, so that its size changes no row's episodes.
        if which.all():
            self._ended, seed = self._fresh, None if self._seeded else int(seeds[0])
            self._seeded = True
            return self._note_masks(self._first(*self._reset_all(seed)))
        return self._reset_some(which, fresh)

    def _reset_all(self, seed: int | None) -> Any:
        report = self.env.reset(seed=seed)
        arrays.mapped(self._note_device, report[0])
        return self._taken(report)

    def _note_device(self, part: Any) -> None:
        if arrays.is_tensor(part):
            self._tensors_on, self.gpu = part.device, None if part.is_cpu else str(part.device)

    def _given(self, given: Any) -> Any:
        """This adapter works in NumPy, and an environment may work in tensors."""
        return given if self._tensors_on is None else arrays.to_tensors(given, self._tensors_on)

    def _taken(self, report: Any) -> Any:
        return report if self._tensors_on is None else arrays.to_numpy(report)

    def to(self, device: Any) -> BatchedGame:
        from rlplat.envs.adapters.gym_vector_gpu import GpuVectorGame

        return GpuVectorGame(self, device, self._mode, self._keys, self._masks)

    def _reset_some(self, which: np.ndarray, fresh: np.ndarray) -> Batch:
        """Only with autoreset off can a row be told to. Others wait for their episode's end."""
        if self._mode != AutoresetMode.DISABLED:
            return self._latest._replace(started=fresh)
        self._ended = self._ended & ~which
        report = self._taken(self.env.reset(options={"reset_mask": self._given(which.copy())}))
        return self._note_masks(self._first(*report), which)

    def _first(self, obs: Any, info: dict[str, Any]) -> Batch:
        return Batch(obs, info=self._plain(info))

    def step(self, which: np.ndarray, actions: Any) -> Batch:
        if self._mode == AutoresetMode.DISABLED and self._ended.any():  # It would refuse to step.
            self._reset_some(self._ended, self._fresh)
        if self._legal is not None and not which.all():
            actions = self._with_legal(actions, ~which)
        report = self._step_all(actions)
        try:
            obs, reward, terminated, truncated, info = report
            ended = np.logical_or(terminated, truncated).reshape(self.size)
        except (TypeError, ValueError) as error:
            raise Misreport.by("step", f"{STEP}, for each environment") from error
        self._latest = Batch(obs, reward, terminated, truncated, self._plain(info))
        batch = self._latest._replace(life_lost=self._games.lives_lost(info, self._ended))
        self._note_masks(batch)
        if self._mode == AutoresetMode.NEXT_STEP:
            self._check_resets(batch, info, ended)
            self._fresh = self._ended
        elif self._mode == AutoresetMode.SAME_STEP:
            self._fresh = ended
            batch = self._last(batch, info, ended) if ended.any() else batch
        self._ended = ended
        return batch

    def _step_all(self, actions: Any) -> Any:
        try:
            return self._taken(self.env.step(self._given(actions)))
        except ValueError as error:
            # Gymnasium's sync vector fails so when it puts a vector into its array of rewards.
            place = traceback.extract_tb(error.__traceback__)[-1]
            if "with a sequence" in str(error) and place.filename.endswith("sync_vector_env.py"):
                raise Misreport.of_objectives("reward is a vector") from error
            raise

    def _check_resets(self, batch: Batch, info: Any, ended: np.ndarray) -> None:
        """An environment that does not name its mode may show that it is not `NEXT_STEP`."""
        if self._names_mode:
            return
        rewarded = self._ended.any() and np.any(np.atleast_1d(batch.reward)[self._ended])
        if rewarded or (ended & self._ended).any() or rows_at(info, "final_obs") is not None:
            raise Misreport(
                f"{self.cfg.id} has no metadata['autoreset_mode'], and does not seem to reset on "
                "the step after an episode's last.\nSet that to its AutoresetMode: NEXT_STEP, "
                "SAME_STEP or DISABLED."
            )

    def _with_legal(self, actions: Any, idle: np.ndarray) -> Any:
        """Rows that nobody plays are stepped all the same, with their first legal option."""
        mask, space = self._legal, getattr(self.env, "single_action_space", None)
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return actions
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        newest = np.reshape(mask, (self.size, -1))[:, -sizes.sum() :]  # It may be stacked.
        parts = np.split(newest, sizes.cumsum()[:-1], axis=1)
        first = np.stack([part.argmax(1) for part in parts], 1).reshape(actions.shape) + space.start
        return with_rows(actions, first, idle)

    def _note_masks(self, batch: Batch, rows: Any = None) -> Batch:
        """A reset of some `rows` gives masks for those alone."""
        mask = batch.info.get(MASK, batch.obs.get(MASK) if isinstance(batch.obs, Mapping) else None)
        whole = mask is None or rows is None or self._legal is None
        self._legal = mask if whole else with_rows(self._legal, mask, rows)
        return batch

    def _last(self, batch: Batch, info: Any, ended: np.ndarray) -> Batch:
        """With the last observation and info of each episode that ended, for the next's first."""
        names = (x for x in ("final_obs", "final_observation") if rows_at(info, x) is not None)
        if (final_obs := rows_at(info, next(names, "final_obs"))) is None:
            if np.any(batch.truncated):
                raise Misreport.by("step", "it resets in the same step, and info has no final_obs")
            final_obs = create_empty_array(self.env.single_observation_space, self.size)
        told = dict(batch.info)
        if MASK in told:  # That is the next episode's.
            told[MASK] = with_rows(told[MASK], np.ones_like(told[MASK]), ended)
        final_info = rows_at(info, "final_info")
        for key, last in plain_info({} if final_info is None else final_info, self._keys).items():
            told[key] = with_rows(told.get(key, np.full(last.shape, np.nan)), last, ended)
        return batch._replace(obs=with_rows(batch.obs, final_obs, ended), info=told)

    def _plain(self, info: Any) -> dict[str, Any]:
        plain = plain_info(info, self._keys)
        if self._masks:
            plain[MASK] = stacked_masks(self._taken(self._masks()))
        return plain

    def render(self) -> np.ndarray | None:
        pictures = self.env.render()
        return None if pictures is None else np.asarray(self._taken(pictures[0]))

    def close(self) -> None:
        self.env.close()


def with_rows(batch: Any, others: Any, which: np.ndarray) -> Any:
    """A copy of nested arrays, with some rows from a like batch or from a list of single rows."""
    one_by_one = isinstance(others, list) or getattr(others, "dtype", None) == np.dtype(object)
    if isinstance(batch, Mapping | tuple):
        keys = list(batch) if isinstance(batch, Mapping) else range(len(batch))
        parts = {
            key: with_rows(
                batch[key],
                [x[key] if on else None for x, on in zip(others, which, strict=True)]
                if one_by_one
                else others[key],
                which,
            )
            for key in keys
        }
        return parts if isinstance(batch, Mapping) else tuple(parts.values())
    merged = np.array(batch)
    merged[which] = (
        [others[b] for b in which.nonzero()[0]] if one_by_one else np.asarray(others)[which]
    )
    return merged
