"""The LSTM and the GRU."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rlplat.config import NetworkConfig
from rlplat.maths.shapes import is_static
from rlplat.networks.cores import Core, cleared
from rlplat.spec import Tensors
from rlplat.system.devices.transfers import host_copy

ALIGNMENT = 128
"""Bytes. cuDNN is given no buffer that is less well aligned."""


def start_a_storage(weights: list[Tensor]) -> None:
    """cuDNN copies weights at each call, unless they lie side by side from their storage's start.

    Trained ones must stay in the learner's flat buffer, so they get a storage that is a window
    on it. Those of a copy, such as a target network, move to a buffer of their own.
    """
    first = weights[0]
    ends = list(accumulate([x.nbytes for x in weights], initial=0))
    if [x.data_ptr() - first.data_ptr() for x in weights] != ends[:-1] or (
        first.untyped_storage().nbytes() < ends[-1]
    ):
        if any(x.requires_grad for x in weights):
            return
        flat = torch.cat([x.detach().flatten() for x in weights])
    elif (start := first.storage_offset() * first.element_size()) and not start % ALIGNMENT:
        window: Any = first.untyped_storage()[start : start + ends[-1]]
        flat = first.detach().new_empty(0).set_(window)
    else:
        return
    for weight, piece in zip(weights, flat.split([x.numel() for x in weights]), strict=True):
        weight.data = piece.view(weight.shape)


class _KeepsItsStorage:
    def flatten_parameters(self) -> None:
        """PyTorch's would take the weights out of the flat buffer. See `start_a_storage`."""


class _Lstm(_KeepsItsStorage, nn.LSTM): ...


class _Gru(_KeepsItsStorage, nn.GRU): ...


class Recurrent(Core):
    def __init__(self, inputs: int, cfg: NetworkConfig) -> None:
        super().__init__(inputs, cfg)
        self.is_lstm, self.width = cfg.core == "lstm", cfg.core_size
        self.rnn = (_Lstm if self.is_lstm else _Gru)(inputs, self.width)
        self.memory_shapes = dict.fromkeys(("h", "c") if self.is_lstm else ("h",), (self.width,))

    def step(self, inputs: Tensor, memory: Tensors) -> tuple[Tensor, Tensors]:
        weights = self.rnn.all_weights[0]
        if self.is_lstm:
            h, c = torch.lstm_cell(inputs, (memory["h"], memory["c"]), *weights)
            return h, {"h": h, "c": c}
        h = torch.gru_cell(inputs, memory["h"], *weights)
        return h, {"h": h}

    def forward(self, inputs: Tensor, first: Tensor, memory: Tensors) -> tuple[Tensor, Tensors]:
        """PyTorch's fused kernel runs each stretch in which no memory is cleared."""
        if is_static():
            return super().forward(inputs, first, memory)
        if not inputs.is_cpu:
            start_a_storage(list(self.rnn.parameters()))
        restarts = (host_copy(first)[1:].any(1).nonzero()[:, 0] + 1).tolist()
        outputs = []
        for start, end in pairwise([0, *restarts, len(inputs)]):
            output, memory = self._stretch(inputs[start:end], cleared(memory, first[start]))
            outputs.append(output)
        return torch.cat(outputs), memory

    def _stretch(self, inputs: Tensor, memory: Tensors) -> tuple[Tensor, Tensors]:
        if len(inputs) == 1:  # The fused kernel takes longer to set up.
            output, memory = self.step(inputs[0], memory)
            return output[None], memory
        before = [x[None].contiguous() for x in memory.values()]
        output, after = self.rnn(inputs, before if self.is_lstm else before[0])
        parts = after if self.is_lstm else [after]
        return output, {name: x[0] for name, x in zip(memory, parts, strict=True)}
