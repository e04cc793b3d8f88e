"""Turns a function of tensors into one graph, and that into machine code or a CUDA graph."""


class NotCompilable(Exception):
    """Its message is the cause, as a clause."""
