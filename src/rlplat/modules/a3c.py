"""A3C: lock-free workers, with the actor-critic loss."""

from rlplat.losses.a3c import A3c
from rlplat.modules.lock_free import LockFreeModule


class A3cModule(LockFreeModule):
    loss: A3c
