"""Losses that are scaled by Python state. `flip` changes that state from outside."""

import functools
import itertools
import os
import time
import types

import torch

from rlplat.algorithms.dqn import QLearning

FACTOR, CALLS, HISTORY = 1.0, 0, []
settings = types.ModuleType("settings")


class Knobs:
    factor = 1.0


def _closure():
    factor = 1.0

    def put(value):
        nonlocal factor
        factor = value

    return lambda: factor, put


get_enclosed, put_enclosed = _closure()


def marked():
    return marked.factor


def flip(factor):
    global FACTOR
    FACTOR = Knobs.factor = settings.factor = marked.factor = factor
    InItsClass.times = InItsType.times = int(factor)
    os.environ["FACTOR"] = str(factor)
    put_enclosed(factor)


def reset():
    global CALLS
    CALLS = 0
    HISTORY.clear()
    flip(1.0)


class Scaled(QLearning):
    def forward(self, batch):
        result = super().forward(batch)
        return result._replace(total=self.scaled(result.total))

    def scaled(self, total):
        return total * self.factor()


class InAGlobal(Scaled):
    def factor(self):
        return FACTOR


class InAnotherClass(Scaled):
    def factor(self):
        return Knobs.factor


class InItsClass(Scaled):
    times = 1

    def factor(self):
        return self.times


class InItsType(Scaled):
    times = 1

    def factor(self):
        return type(self).times


class InAModule(Scaled):
    def factor(self):
        return settings.factor


class InAClosure(Scaled):
    def factor(self):
        return get_enclosed()


class OnAFunction(Scaled):
    def factor(self):
        return marked()


class _ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return FACTOR * gradient


class InTheBackwardPass(Scaled):
    def scaled(self, total):
        return _ScaledGradient.apply(total)


class CountsInAGlobal(Scaled):
    def factor(self):
        global CALLS
        CALLS += 1
        return 1 + (CALLS > 5)


class CountsInAList(Scaled):
    def factor(self):
        HISTORY.append(None)
        return 1 + (len(HISTORY) > 5)


class CountsByAnIterator(Scaled):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.tick = functools.partial(next, itertools.count())

    def factor(self):
        return 1 + (self.tick() > 5)


class ReadsTheEnvironment(Scaled):
    def factor(self):
        return float(os.environ["FACTOR"])


class ReadsTheClock(Scaled):
    def factor(self):
        return 1 + (time.time() < 0)
