"""Recurrent cores. The state of one agent is a single vector: an LSTM's is h, then c."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlplat.maths.shapes import is_static
from rlplat.system.devices.transfers import on_host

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


class Core(nn.Module):
    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.is_lstm, self.size = kind == "lstm", size
        self.rnn = (_Lstm if self.is_lstm else _Gru)(inputs, size)
        self.state_size = 2 * size if self.is_lstm else size

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of `[rows, inputs]`, without the set-up cost of a whole sequence."""
        weights = self.rnn.all_weights[0]
        if self.is_lstm:
            h, c = torch.lstm_cell(inputs, state.chunk(2, -1), *weights)
            return h, torch.cat([h, c], -1)
        h = torch.gru_cell(inputs, state, *weights)
        return h, h

    def forward(self, inputs: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Sequences `[T, M, inputs]`. The state is cleared wherever `first` `[T, M]` is set."""
        if is_static():
            return self._unrolled(inputs, first, state)
        if not inputs.is_cpu:
            start_a_storage(list(self.rnn.parameters()))
        restarts = (on_host(first)[1:].any(1).nonzero()[:, 0] + 1).tolist()
        outputs = []
        for start, end in pairwise([0, *restarts, len(inputs)]):
            state = state.masked_fill(first[start, :, None], 0.0)
            output, state = self._run(inputs[start:end], state)
            outputs.append(output)
        return torch.cat(outputs) if restarts else outputs[0], state

    def _unrolled(self, inputs: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Step by step, as any step may be a first. The inputs are multiplied all at once."""
        weights: Any = self.rnn.all_weights[0]
        input_weight, state_weight, input_bias, state_bias = weights
        projected, outputs = functional.linear(inputs, input_weight, input_bias), []
        for of_input, fresh in zip(projected.unbind(), first.unsqueeze(-1).unbind(), strict=True):
            h, *c = state.masked_fill(fresh, 0.0).split(self.size, -1)
            of_state = functional.linear(h, state_weight, state_bias)
            if self.is_lstm:
                write, forget, new, read = (of_input + of_state).chunk(4, -1)
                cell = forget.sigmoid() * c[0] + write.sigmoid() * new.tanh()
                h = read.sigmoid() * cell.tanh()
                state = torch.cat([h, cell], -1)
            else:
                x, y = of_input.chunk(3, -1), of_state.chunk(3, -1)
                reset, keep = (x[0] + y[0]).sigmoid(), (x[1] + y[1]).sigmoid()
                new = (x[2] + reset * y[2]).tanh()
                state = h = new + keep * (h - new)
            outputs.append(h)
        return torch.stack(outputs), state

    def _run(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if len(inputs) == 1:
            output, state = self.step(inputs[0], state)
            return output[None], state
        if self.is_lstm:
            output, pair = self.rnn(
                inputs, [part.contiguous() for part in state[None].chunk(2, -1)]
            )
            return output, torch.cat(pair, -1)[0]
        output, last = self.rnn(inputs, state[None].contiguous())
        return output, last[0]
