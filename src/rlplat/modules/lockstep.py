"""Keeps several ranks' counts, news and weights the same. For one alone it does nothing."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import torch
from torch import nn

from rlplat.errors import RunFailed
from rlplat.storage.checkpoints import detached
from rlplat.system.distributed.ranks import Ranks
from rlplat.tally import COUNTS, Episode, Tally

ADDED_UP = tuple(name for name in COUNTS if name != "updates")
"""An update is one of the whole run, which every rank counts."""
ROUNDING = 1e-4
"""How far weights may part in a training step, against their size: hosts may round differently."""


class Lockstep:
    def __init__(self, ranks: Ranks, tally: Tally, weights: nn.Module) -> None:
        self._ranks, self._tally, self._weights = ranks, tally, weights
        self._agreed = tally.counts()

    def agree(self, pause: bool = False) -> bool:
        """Makes the tally's counts the whole run's. Returns whether any rank wants a pause."""
        if self._ranks.size == 1:
            return pause
        tally, agreed = self._tally, self._agreed
        fresh = [getattr(tally, name) - agreed[name] for name in ADDED_UP]
        pauses, *totals = self._ranks.totals(pause, *fresh)
        for name, total in zip(ADDED_UP, totals, strict=True):
            agreed[name] += total
            setattr(tally, name, agreed[name])
        return bool(pauses)

    def all_episodes(self, own: list[Episode]) -> list[Episode]:
        """Of the cycle that has just ended, once `agree` has counted them."""
        before = self._agreed["episodes"]
        self.agree()
        if self._agreed["episodes"] == before:
            return own
        return [episode for each in self._ranks.gather(own) for episode in each]

    @contextlib.contextmanager
    def sharing_news(self) -> Iterator[None]:
        """Afterwards each tally has the episodes, measures and events that any had meanwhile."""
        if self._ranks.size == 1:
            yield
            return
        tally = self._tally
        earlier, news = tally.take_news(), []
        try:
            yield
            news = [tally.take_news()]
            events = [dataclasses.replace(x, evidence=detached(x.evidence)) for x in news[0].events]
            told = self._ranks.gather((dataclasses.replace(news[0], events=events), self._digest()))
            news = [each for each, _ in told]
            for rank, each in enumerate(news):
                for event in each.events:
                    if event.origin:
                        event.origin += f", in learner {rank}"
            if any(digest != told[0][1] for _, digest in told):
                self._realign()
        finally:
            for each in (earlier, *(news or [tally.take_news()])):
                tally.add_news(each)

    @torch.no_grad()
    def _digest(self) -> str:
        return str(torch.stack([x.sum() for x in self._weights.parameters()]).tolist())

    @torch.no_grad()
    def _realign(self) -> None:
        """All take the leader's weights, unless they differ by more than rounding."""
        ranks, apart = self._ranks, []
        for name, own in self._weights.named_parameters():
            leaders = ranks.sum_(own.contiguous() * ranks.leads)
            if own.dist(leaders) > ROUNDING * (1 + leaders.norm()):
                apart.append(name)
            own.copy_(leaders)
        for name, *_ in filter(None, ranks.gather(apart)):
            raise RunFailed(
                f"The learners' weights {name} have come apart: something other than a loss has "
                "changed them, in each learner in its own way.\nTrain them through named_losses "
                "and weight_groups, or set hardware.learners=1."
            )
