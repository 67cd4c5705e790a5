"""Dense layers, activations and sums."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ccvnn import ops
from ccvnn.nn.layer import Layer


class Dense(Layer):
    """``x @ weight.T + bias``, over the last axis.

    The weight has shape ``[units, inputs]`` and starts uniform within ``sqrt(6 / inputs)``; the
    bias starts at 0. They take the dtype of the first input, or float32 if that is not a float.
    """

    def __init__(
        self,
        units: int,
        bias: bool = True,
        *,
        name: str | None = None,
        trainable: bool | None = None,
    ) -> None:
        super().__init__(name=name, trainable=trainable)
        if operator.index(units) < 1:
            raise ValueError(f"Dense needs at least one unit, not {units}")
        self.units = units
        self.bias = bias

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, ArrayLike]:
        if len(inputs) != 1 or not inputs[0].shape or not inputs[0].shape[-1]:
            listed = ", ".join(map(str, inputs))
            raise ValueError(f"Dense takes one array with features on its last axis, not {listed}")
        (x,) = inputs
        dtype, bound = x.dtype if x.dtype.kind == "f" else np.float32, (6 / x.shape[-1]) ** 0.5
        weight = rng.uniform(-bound, bound, (self.units, x.shape[-1])).astype(dtype)
        return {"weight": weight} | ({"bias": np.zeros(self.units, dtype)} if self.bias else {})

    def forward(self, x: Any, weight: Any, bias: Any = None) -> Any:
        if x.shape[-1:] != weight.shape[1:]:
            raise ValueError(f"Dense was built for {weight.shape[1]} features, not shape {x.shape}")
        y = (x if x.dtype.kind == "f" else x.astype(weight.dtype)) @ weight.T
        return y if bias is None else y + bias


class ReLU(Layer):
    """``max(x, 0)``, with gradient 0 at 0."""

    def forward(self, x: Any) -> Any:
        return ops.relu(x)


class Tanh(Layer):
    """``tanh(x)``."""

    def forward(self, x: Any) -> Any:
        return np.tanh(x)


class Sine(Layer):
    """``sin(x)``."""

    def forward(self, x: Any) -> Any:
        return np.sin(x)


class Sigmoid(Layer):
    """``1 / (1 + exp(-x))``."""

    def forward(self, x: Any) -> Any:
        return ops.sigmoid(x)


class Softmax(Layer):
    """``exp(x) / sum(exp(x))`` over the last axis."""

    def forward(self, x: Any) -> Any:
        return ops.softmax(x)


class Add(Layer):
    """The sum of all the inputs."""

    def forward(self, *inputs: Any) -> Any:
        return functools.reduce(operator.add, inputs)
