"""A small network of plain layers, run in NumPy wherever no gradient is wanted.

Such a pass is nearly all call overhead, of which NumPy has a quarter of PyTorch's. The arrays are
views of the network's own weights, so there is nothing to keep in step.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import nn

from rlplat.networks.encoders import FieldsEncoder, Part
from rlplat.networks.heads import ChoiceHead
from rlplat.spec import Arrays, Field

MOST_PRODUCTS = 2**18
"""In one layer. Beyond this the arithmetic counts, and NumPy would start threads for it."""
ZERO = np.zeros((), np.float32)
Affine = tuple[np.ndarray, np.ndarray]


class Shortcut:
    def __init__(self, network: Any) -> None:
        self._network, self._fields = network, network.spec.obs
        self._witness, self._address = next(network.parameters()), None

    def takes(self, rows: int) -> bool:
        if self._witness.data_ptr() != self._address:  # The weights are new, or have been moved.
            self._address = self._witness.data_ptr()
            self._most_rows = self._view_weights() if self._is_plain() else 0
        return rows <= self._most_rows and not self._network.bf16

    def _is_plain(self) -> bool:
        network, encoder = self._network, self._network.encoder
        return (
            self._witness.is_cpu
            and network.core is None
            and not network.inputs.normalisers
            and type(encoder) is FieldsEncoder
            and all(type(part) is Part for part in encoder.parts)
            and all(type(head) is ChoiceHead for head in network.heads)
        )

    def _view_weights(self) -> int:
        """Returns the most rows that are worth taking."""
        network, layers = self._network, list(self._network.encoder.layers)
        self._layers = [_affine(layer) for layer in layers[::2]]
        self._tanh = any(isinstance(layer, nn.Tanh) for layer in layers)
        pairs = zip(network.spec.heads, network.heads, strict=True)
        self._heads = {name: _affine(head.linear) for name, head in pairs}
        self._value = network.value and _affine(network.value)
        return int(MOST_PRODUCTS // max(weights.numel() for weights in network.parameters()))

    def features(self, obs: Arrays) -> np.ndarray:
        parts = [_as_input(field, obs[key]) for key, field in self._fields.items()]
        features = np.concatenate(parts, 1) if len(parts) > 1 else parts[0]
        for weight, bias in self._layers:
            features = features.dot(weight)
            features += bias
            np.tanh(features, features) if self._tanh else np.maximum(features, ZERO, out=features)
        return features

    def scores(self, features: np.ndarray) -> Arrays:
        return {name: features.dot(weight) + bias for name, (weight, bias) in self._heads.items()}

    def value(self, features: np.ndarray) -> np.ndarray | None:
        return self._value and (features.dot(self._value[0]) + self._value[1])[:, 0]


def _affine(linear: nn.Linear) -> Affine:
    return linear.weight.detach().numpy().T, linear.bias.detach().numpy()[None]


def _as_input(field: Field, values: np.ndarray) -> np.ndarray:
    if field.sizes:
        entries, classes = field.one_hot
        values = values[..., entries] == classes
    elif field.kind == "category":
        values = values[..., None] == np.arange(field.classes)
    flat = values.reshape(len(values), field.width).astype(np.float32, copy=False)
    return flat if field.scale == 1 else flat * field.scale
