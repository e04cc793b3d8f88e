"""Runs a graph on a GPU by one launch."""

from __future__ import annotations

import torch
from torch import Tensor

from rlplat.compiling import NotCompilable
from rlplat.compiling.graph import Graph

WARM_UP_RUNS = 3


class CudaGraph:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        if any(x.device != device for x in graph.inputs):
            raise NotCompilable("the loss uses a tensor that is on the CPU")
        self._inputs, self._graph = list(graph.inputs), torch.cuda.CUDAGraph()
        try:
            with torch.no_grad(), torch.cuda.device(device):
                self._warm_up(graph, device)
                with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                    self._outputs = graph.module(*graph.inputs)
        except RuntimeError as error:
            raise NotCompilable(f"CUDA cannot capture it ({str(error).splitlines()[0]})") from error

    def _warm_up(self, graph: Graph, device: torch.device) -> None:
        """Libraries allocate their workspaces at first use, which a capture forbids."""
        copies, side = [x.clone() for x in graph.inputs], torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng([device]), torch.cuda.stream(side):
            for _ in range(WARM_UP_RUNS):
                graph.module(*copies)
        side.synchronize()

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        with torch.no_grad():
            for captured, given in zip(self._inputs, inputs, strict=True):
                if given is not captured:
                    captured.copy_(given)
        self._graph.replay()
        return [output.clone() for output in self._outputs]
