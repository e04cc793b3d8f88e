"""A3C: lock-free workers, with the actor-critic loss."""

from rlplat.algorithms.a3c import A3c
from rlplat.modules.hogwild import HogwildModule


class A3cModule(HogwildModule):
    loss: A3c
