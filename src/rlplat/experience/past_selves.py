"""The pool of self-play: earlier weights of the learner, and how it fares against each.

They are drawn as in the prioritised fictitious self-play of Vinyals et al. (2019), "AlphaStar".
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.targets import target_of
from rlplat.config.opponents import OpponentConfig
from rlplat.experience.contestants import Contestant
from rlplat.learning.policies import acting_networks
from rlplat.tally import Episode

MEMORY = 100
"""About how many of the latest games against a past self its score is the mean of."""
FLOOR = 0.01
"""Keeps one that is always beaten in play, so that a lapse against it would show."""


class PastSelves(nn.Module, Contestant):
    """Every place is allocated at the start, so the pool never grows."""

    born: Tensor
    """The step from which each place's weights are, or -1 while it is empty."""

    def __init__(self, algorithm: Algorithm, cfg: OpponentConfig) -> None:
        super().__init__()
        self.cfg = cfg
        self._living = list(acting_networks(algorithm))
        self.places = [[target_of(x) for x in self._living] for _ in range(cfg.size)]
        self.networks = nn.ModuleList(x for place in self.places for x in place)
        self.register_buffer("born", torch.full((cfg.size,), -1))
        self.record = np.zeros((2, cfg.size))
        """The learner's mean score against each, with a draw as a half; and the games behind it."""
        self.added: Callable[[int], None] = lambda step: None
        """Called after each addition."""

    def draw(self, rng: np.random.Generator) -> int | None:
        """The step of a past self to play; or None, to play every seat."""
        if rng.random() < self.cfg.current:
            return None
        born = self.born.numpy()
        weights = np.cumsum(((1 - self.record[0]) ** 2 + FLOOR) * (born >= 0))
        return int(born[weights.searchsorted(rng.random() * weights[-1], "right")])

    def place_of(self, born: int) -> int:
        return int(np.argmax(self.born.numpy() == born))

    def count(self, episodes: Iterable[Episode]) -> None:
        scores, games = self.record
        for episode in episodes:
            place = self.place_of(episode.past_self)
            if episode.past_self >= 0 and self.born[place] == episode.past_self:
                games[place] = min(games[place] + 1, MEMORY)
                scores[place] += (episode.score - scores[place]) / games[place]

    def add_if_due(self, step: int) -> bool:
        """A full pool gives up the one that the learner beats most often."""
        born, every = self.born.numpy(), self.cfg.every
        if step // every <= born.max() // every:
            return False
        place = int(born.argmin() if born.min() < 0 else self.record[0].argmax())
        for past, living in zip(self.places[place], self._living, strict=True):
            past.load_state_dict(living.state_dict())
        born[place], self.record[:, place] = step, (0.5, 1)
        self.added(step)
        return True

    def metrics(self) -> dict[str, float]:
        scores = self.record[0, self.born.numpy() >= 0]
        return {"pool/size": len(scores), "pool/lowest_score": float(scores.min())}
