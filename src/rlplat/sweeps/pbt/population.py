"""A population as a sweep. Each member is a job, which is resumed once in every round."""

from __future__ import annotations

import logging
import math
from pathlib import Path

import numpy as np

from rlplat.config.scoring import rank_of
from rlplat.errors import Refusal
from rlplat.runs import recovery
from rlplat.runs.launch import has_work_left
from rlplat.sweeps.grid import Planned
from rlplat.sweeps.pbt.handover import extend, take_over
from rlplat.sweeps.pbt.history import Member, Round, ancestors, schedules_of
from rlplat.sweeps.pbt.ranges import MemberRanges
from rlplat.sweeps.pbt.selection import choose_parents, perturbed
from rlplat.sweeps.search.best import write_best
from rlplat.sweeps.steps import counted
from rlplat.sweeps.sweep import ROUNDS, UNFINISHED, Job, Schedule, Sweep
from rlplat.system.console import out
from rlplat.system.seeding import generator
from rlplat.system.units import format_score

log = logging.getLogger(__name__)


class PopulationRanges(MemberRanges):
    def reopen(self, sweep: Sweep) -> None:
        self.check()
        if sweep.jobs:
            Population(sweep, [], self).mend()

    def schedule(self, sweep: Sweep, waiting: list[Job]) -> Population:
        population = Population(sweep, waiting, self)
        population.begin()
        return population


class Population(Schedule):
    """A round is decided, and saved, before any folder is changed for it."""

    def __init__(self, sweep: Sweep, waiting: list[Job], ranges: MemberRanges) -> None:
        super().__init__(sweep, waiting)
        self._ranges, self._cfg, self._metric = ranges, ranges.cfg, ranges.model.eval.metric
        self._rounds = [Round.from_dict(x) for x in sweep.manifest.get(ROUNDS, ())]
        self._running: set[Job] = set()

    def begin(self) -> None:
        """Founds the population, or holds it to its round after a resume's new `total_steps`."""
        if not self._rounds:
            members = [Member(*each) for each in enumerate(self._ranges.founders())]
            self._rounds = [
                Round(self._ranges.ends_after(0)[0], members, self._metric, prepared=True)
            ]
            numbers = counted("Folders made", range(len(members)))
            self.waiting = [self.sweep.add(*self._planned(number)) for number in numbers]
            self._save()
        end = self._rounds[-1].end
        for job in self.sweep.jobs:
            if not (job.problem or job.slurm_id) and job.total_steps != end:
                job.folder.save_config(cfg := job.folder.adopt(job.settings | {"total_steps": end}))
                if job in self.waiting and not has_work_left(cfg, job.summary, job.folder):
                    self.waiting.remove(job)
        log.info(
            "%d members, in round %d of %d. Each round of a member is a job.",
            *(len(self.sweep.jobs), len(self._rounds), len(self._rounds) + len(self._ends)),
        )

    def mend(self) -> None:
        """Refuses what a resume cannot change, and completes what a kill has left half done."""
        last, total = self._rounds[-1], self._ranges.model.total_steps
        if self._cfg.population != len(last.members):
            raise Refusal(
                f"This population has {len(last.members)} members, and a resume cannot change "
                "that.\nLeave out hydra.sweeper.population, or start another sweep."
            )
        if set(self._ranges.names) != last.members[0].values.keys():
            raise Refusal(
                f"This population varies {', '.join(last.members[0].values)}, and its config "
                f"files now vary {', '.join(self._ranges.names)}.\nPut its ranges back."
            )
        if self._metric != last.metric and len(self._rounds) > 1:
            raise Refusal(
                f"This population has been chosen by {last.metric}, so a resume cannot change "
                "eval.metric.\nLeave it out, or start another sweep."
            )
        if total < last.end:
            raise Refusal(
                f"total_steps counts from each member's start, and this round goes to {last.end:,}."
                f"\nTry total_steps={last.end} or more."
            )
        for number, job in enumerate(self.sweep.jobs):
            if job.total_steps is None:
                self._restore(job, number)
        if not last.prepared:
            self._require_idle()
            self._prepare()

    def _restore(self, job: Job, number: int) -> None:
        """A member's name does not give its settings, as that of another sweep's job does."""
        job.folder.config.unlink(missing_ok=True)
        recovery.mend(job.folder, recovery.record_of(job.folder))
        if not job.settings:
            log.warning("%s is gone, so it repeats its ancestors' training.", job.folder)
            planned = self._planned(number)
            self.sweep.create(job, planned.cfg, planned.hydra)

    @property
    def _ends(self) -> list[int]:
        return self._ranges.ends_after(self._rounds[-1].end)

    @property
    def total(self) -> int:
        return len(self.sweep.jobs) * (len(self._rounds) + len(self._ends))

    @property
    def done(self) -> int:
        return len(self.sweep.jobs) * len(self._rounds) - len(self.waiting)

    @property
    def most_at_once(self) -> int:
        return min(len(self.sweep.jobs), super().most_at_once)

    @property
    def has_more(self) -> bool:
        """If all have failed, the sweep has too."""
        return bool(self._ends) and any(job.status != "failed" for job in self.sweep.jobs)

    def next_job(self) -> Job | None:
        if not (self.waiting or self._running) and self._ends:
            self._advance()
        if job := super().next_job():
            self._running.add(job)
        return job

    def ended(self, job: Job) -> None:
        self._running.discard(job)

    def _planned(self, number: int) -> Planned:
        """A member that has not trained yet, and will do all that its ancestors did."""
        founder = self._rounds[0].members[ancestors(self._rounds, number)[0]]
        planned = self._ranges.plan(founder.values, number)
        planned.cfg.agent.schedules |= schedules_of(self._rounds, number)
        planned.cfg.total_steps = self._rounds[-1].end
        return planned

    def _score(self) -> bool:
        """Reads the round's scores. False if it has not ended, or no member has one.

        A member that was skipped may be the best, so it is waited for, and not replaced.
        """
        if any(job.status in (*UNFINISHED, "skipped") for job in self.sweep.jobs):
            return False
        self._rounds[-1].metric = self._metric
        for job, member in zip(self.sweep.jobs, self._rounds[-1].members, strict=True):
            result = job.summary["eval"] if job.status == "finished" else {}
            score = rank_of(result.get("selection", result), self._metric)
            member.score = score if score is not None and math.isfinite(score) else None
        return bool(self._rounds[-1].ranking())

    def _advance(self) -> None:
        if not self._score():
            return
        ended, rng = self._rounds[-1], generator(self._cfg.seed, len(self._rounds))
        parents = choose_parents(ended, self._cfg.replace, rng)
        members = [self._successor(number, parent, rng) for number, parent in enumerate(parents)]
        self._require_idle()
        self._rounds.append(Round(self._ends[0], members, self._metric))
        self._save()
        self._prepare()
        self.waiting = list(self.sweep.jobs)
        best = ended.ranking()[0]
        log.info(
            "After %s steps the best is member %d, with %s %s.",
            *(f"{ended.end:,}", best, self._metric, format_score(ended.members[best].score or 0)),
        )
        for number, member in enumerate(members):
            if member.parent != number:
                values = " ".join(f"{name}={x:.4g}" for name, x in member.values.items())
                log.info("  Member %d goes on from %d, with %s", number, member.parent, values)

    def _successor(self, number: int, parent: int, rng: np.random.Generator) -> Member:
        values = self._rounds[-1].members[parent].values
        if parent != number:
            try:
                moved = perturbed(values, self._ranges.space, self._cfg, rng)
                values = self._ranges.complete(moved, number)
            except Refusal as refusal:
                log.warning("%s\nSo member %d keeps its parent's values.", refusal, number)
        return Member(parent, values)

    def _prepare(self) -> None:
        jobs, last = self.sweep.jobs, self._rounds[-1]
        for number, (job, member) in enumerate(zip(jobs, last.members, strict=True)):
            if member.parent != number:
                take_over(job, jobs[member.parent], schedules_of(self._rounds, number))
            extend(job, last.end, self._ranges.model.agent.asynchronous)
        last.prepared = True
        self._save()

    def _require_idle(self) -> None:
        """Refuses if a member is being trained by some other command."""
        for job in self.sweep.jobs:
            with job.folder.locked():
                pass

    def _save(self) -> None:
        self.sweep.manifest[ROUNDS] = [each.to_dict() for each in self._rounds]
        self.sweep.save()

    @property
    def _scored(self) -> list[Round]:
        return self._rounds if self._rounds[-1].ranking() else self._rounds[:-1]

    def conclude(self) -> None:
        if not self._score() and all(job.status == "finished" for job in self.sweep.jobs):
            log.warning(
                "No evaluation gave a %s, so the members cannot be ranked.\n"
                "Choose another: rlplat resume %s eval.metric=return",
                *(self._metric, self.sweep.folder),
            )
        self._save()
        if rounds := self._scored:
            best = rounds[-1].ranking()[0]
            job, score = self.sweep.jobs[best], rounds[-1].members[best].score or 0
            write_best(
                self._ranges.master, self.sweep, job, "member", f"eval/{self._metric}", score
            )
            out.print(f"  Play it:         rlplat eval {job.folder}")

    def write_report(self, folder: Path) -> list[Path]:
        from rlplat.sweeps.pbt.report import write_report

        logarithmic = {name for name, x in self._ranges.space.items() if vars(x).get("log")}
        rounds = self._scored
        return write_report(rounds, logarithmic, folder) if rounds else []
