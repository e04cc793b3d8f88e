"""Makes each update by the graph that fits its batch, and checks now and then that this is right.

Which graph serves a batch depends on the settings, the batch and saved state alone, so a run has
the same bits with any cache, and after a resume.
"""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm, logs_held
from rlplat.compiling import NotCompilable
from rlplat.compiling.attributes import attributes_kept, generators_kept
from rlplat.compiling.python_state import PythonState
from rlplat.compiling.users_code import refuse, users_code
from rlplat.learning.flat import FlatAdam
from rlplat.learning.gradients import Report, differentiate
from rlplat.learning.groups import Group
from rlplat.learning.padding import PaddedBatch, Shape, padded_shape, tensors_of
from rlplat.learning.traced import TracedUpdate, trace_update
from rlplat.learning.weight_watch import WeightWatch
from rlplat.maths.shapes import static_shapes
from rlplat.spec import Trajectory
from rlplat.system.devices.generators import random_state, set_random_state

MOST_VARIANTS = 4
"""Of one shape's graph, for a loss that branches on a flag."""
CHECK_PERIOD = 509
"""Updates. The gap doubles from 1 up to this, a prime that keeps step with no other period."""
TOLERANCE = {False: 1e-3, True: 3e-2}
"""Of a loss, by whether bf16 is on. A gradient has ten times it, as rounding can cross a kink."""
_NOTHING = nullcontext()


@dataclass
class _Variant:
    update: TracedUpdate
    uses: collections.Counter[bool] = field(default_factory=collections.Counter)
    """By whether the batch needed padding, since a loss may be wrong only then."""
    doubted: set[bool] = field(default_factory=set)
    """Likewise, where its last check failed. One may, if rounding breaks a tie the other way."""
    written: list[Tensor] = field(default_factory=list)
    """The buffers that the loss changes."""
    draws: bool = False


class CompiledUpdates:
    def __init__(
        self,
        algorithm: Algorithm,
        groups: dict[str, Group],
        watch: WeightWatch,
        state: Callable[[], dict[str, Tensor]],
        steps: bool,
        any_code: bool,
    ) -> None:
        """Unless it `steps`, a graph ends with the gradients.

        With `any_code`, a user's functions are compiled though they are not declared pure, if all
        that they can read can be followed.
        """
        self._watch, self._any_code = watch, any_code
        self._algorithm, self._groups, self._state, self._steps = algorithm, groups, state, steps
        self._by_padded: dict[Any, list[_Variant]] = {}
        self._by_layout: dict[Any, list[_Variant]] = {}
        self.longest = 0
        """The steps that every batch is padded to."""
        self.seconds = 0.0
        """Spent on tracing and compiling."""

    def update(self, batch: Trajectory, step: int) -> Report | None:
        """None if it was not finite. Then, and on `NotCompilable`, nothing has changed."""
        variant = self._variant_for(batch)
        for name in variant.update.trained:
            self._groups[name].follow_schedule(step)
            if isinstance(adam := self._groups[name].own, FlatAdam):
                adam.moments()  # It takes back state that other code has replaced.
        pads = variant.update.padded.shape != batch.valid.shape[:2]
        uses = variant.uses[pads]
        variant.uses[pads] += 1
        undo: Callable[[], None] | None
        rising = uses < CHECK_PERIOD and not uses & (uses - 1)
        if rising or pads in variant.doubted or not uses % CHECK_PERIOD:
            undo = _undoing(batch, [*self._algorithm.buffers(), *self._state().values()])
            report, gradients = self._checked(variant, batch, pads, undo)
        else:
            undo = _undoing(batch, variant.written) if variant.written or variant.draws else None
            report, gradients = variant.update.run(batch)
        if not report.finite:
            if undo:
                undo()
            return None
        if not report.stepped:
            for name, gradient in gradients.items():
                self._groups[name].gradient.copy_(gradient)
        return report

    def _variant_for(self, batch: Trajectory) -> _Variant:
        layout = tuple([(name, key, x.shape, x.dtype) for name, key, x in tensors_of(batch)])
        for variant in self._by_layout.get(layout, ()):
            if variant.update.applies():
                return variant
        shape = padded_shape(self._algorithm.cfg, Shape(*batch.valid.shape[:2]), self.longest)
        if shape.steps != self.longest:
            self.longest, self._by_padded, self._by_layout = shape.steps, {}, {}
        padded = PaddedBatch(batch, shape)
        same = tuple((name, key, x.shape, x.dtype) for name, key, x in tensors_of(padded.batch))
        variants = self._by_layout[layout] = self._by_padded.setdefault(same, [])
        if not (fitting := [x for x in variants if x.update.applies()]):
            if len(variants) == MOST_VARIANTS:
                broken = variants[-1].update.assumptions.broken
                raise NotCompilable(
                    f"the loss reads {broken or 'a flag'}, which keeps changing (a graph follows "
                    "the algorithm's own floats, and tensors that change in place)"
                )
            variants += (fitting := [self._new_variant(batch, padded)])
        return fitting[0]

    def _new_variant(self, batch: Trajectory, padded: PaddedBatch) -> _Variant:
        began = time.perf_counter()
        try:
            update = self.trace(batch, padded)
            update.build()
        finally:
            self.seconds += time.perf_counter() - began
        return _Variant(update)

    def inspect(self, batch: Trajectory) -> PythonState:
        """An eager pass, which shows whose code runs, and raises an error in the loss as it is."""
        state = PythonState()
        with static_shapes():
            self._eagerly(batch, users_code(state.entering if self._any_code else refuse))
        return state

    def trace(self, batch: Trajectory, padded: PaddedBatch | None = None) -> TracedUpdate:
        state = self.inspect(batch)
        padded = padded or PaddedBatch(batch, Shape(*batch.valid.shape[:2]))
        update = trace_update(self._algorithm, self._groups, padded, state, self._steps)
        if state:
            self._eagerly(batch)
            if not update.assumptions_hold():
                changed = update.assumptions.broken
                raise NotCompilable(f"the loss changes {changed}, which a graph would do only once")
        label = "its layers, or which of its weights are frozen"
        update.assumptions.expect(vars(self._watch), "signature", label)
        return update

    def _eagerly(
        self, batch: Trajectory, within: AbstractContextManager[None] = _NOTHING
    ) -> tuple[Report, list[Tensor], bool]:
        """It changes only gradients. Also gives the buffers that it writes, and if it draws."""
        buffers = list(self._algorithm.buffers())
        before, generator = [x.clone() for x in buffers], random_state(batch.valid.device)
        undo = _undoing(batch, buffers)
        layers = list(self._algorithm.modules())
        try:
            with logs_held(), generators_kept(), attributes_kept(layers), within:
                report = differentiate(self._algorithm, self._groups, batch)
            written = [x for x, old in zip(buffers, before, strict=True) if not torch.equal(x, old)]
            return report, written, not torch.equal(generator, random_state(batch.valid.device))
        finally:
            undo()

    def _checked(
        self, variant: _Variant, batch: Trajectory, pads: bool, undo: Callable[[], None]
    ) -> tuple[Report, dict[str, Tensor]]:
        expected, variant.written, variant.draws = self._eagerly(batch)
        if variant.draws:  # Padding changes which random number goes where.
            variant.update.padded.fill(batch, everything=True)
            with static_shapes():
                expected = self._eagerly(variant.update.padded.batch)[0]
        report, gradients = variant.update.run(batch)
        if not (expected.finite and report.finite):
            return report._replace(norms={"": math.nan}), gradients
        if not (difference := self._difference(expected, report, gradients)):
            variant.doubted.discard(pads)
        elif pads in variant.doubted or variant.uses[pads] == 1:
            undo()
            raise NotCompilable(
                f"{difference}: the loss may count rows that are not valid, or not be pure"
            )
        else:
            variant.doubted.add(pads)
        return report, gradients

    def _difference(self, eager: Report, report: Report, gradients: dict[str, Tensor]) -> str:
        tolerance = TOLERANCE[self._algorithm.uses_bf16]
        if eager.totals.keys() != report.totals.keys():
            return f"the graph trains {list(report.totals)}, and eager code {list(eager.totals)}"
        for name, total in eager.totals.items():
            if not math.isclose(total, report.totals[name], rel_tol=tolerance, abs_tol=tolerance):
                return f"the loss {name} is {report.totals[name]:g} compiled, and {total:g} eager"
            distance = gradients[name].dist(self._groups[name].gradient).item()
            if distance > 10 * tolerance * (eager.norms[name] + tolerance):
                return f"the gradient of {name} differs from the eager one"
        return ""


def _undoing(batch: Trajectory, tensors: Iterable[Tensor]) -> Callable[[], None]:
    """A function that puts these tensors and the random generator back as they are now."""
    state, copies = random_state(batch.valid.device), [(x, x.detach().clone()) for x in tensors]

    def undo() -> None:
        set_random_state(batch.valid.device, state)
        for tensor, old in copies:
            tensor.detach().copy_(old)

    return undo
