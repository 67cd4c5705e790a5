"""Layers without tensors: activations, joins and dropout."""

import functools
import math
import operator
from typing import Any, Unpack

import numpy as np

from ccvnn import ops
from ccvnn.nn.layer import Options
from ccvnn.nn.layers.base import Builtin, Rowwise, as_flag, as_real
from ccvnn.nn.random import Stream
from ccvnn.trace.checks import require


class ReLU(Rowwise):
    """``max(x, 0)``, with gradient 0 at 0."""

    def forward(self, x: Any) -> Any:
        return ops.relu(x)


class LeakyReLU(Rowwise):
    """`x` where it is positive, and ``slope * x`` elsewhere."""

    def __init__(self, slope: float = 0.01, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.slope = float(slope)

    def forward(self, x: Any) -> Any:
        return ops.leaky_relu(as_real(x), slope=self.slope)


class GELU(Rowwise):
    """`x` times the normal distribution function at `x`, or its `approximate` form with tanh."""

    def __init__(self, approximate: bool = False, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.approximate = as_flag(approximate)

    def forward(self, x: Any) -> Any:
        return ops.gelu(as_real(x), approximate=self.approximate)


class Swish(Rowwise):
    """``x * sigmoid(x)``."""

    def forward(self, x: Any) -> Any:
        return ops.swish(as_real(x))


class Softplus(Rowwise):
    """``log(1 + exp(x))``."""

    def forward(self, x: Any) -> Any:
        return ops.softplus(as_real(x))


class Tanh(Rowwise):
    """``tanh(x)``."""

    def forward(self, x: Any) -> Any:
        return np.tanh(as_real(x))


class Sine(Rowwise):
    """``sin(x)``."""

    def forward(self, x: Any) -> Any:
        return np.sin(as_real(x))


class Sigmoid(Rowwise):
    """``1 / (1 + exp(-x))``."""

    def forward(self, x: Any) -> Any:
        return ops.sigmoid(as_real(x))


class Softmax(Rowwise):
    """``exp(x) / sum(exp(x))`` over the last axis."""

    def forward(self, x: Any) -> Any:
        return ops.softmax(as_real(x))


class Flatten(Rowwise):
    """Joins all the axes but the first."""

    def forward(self, x: Any) -> Any:
        return x.reshape(*x.shape[:1], math.prod(x.shape[1:]))


class Add(Rowwise):
    """The sum of all the inputs."""

    def forward(self, first: Any, *rest: Any) -> Any:
        return functools.reduce(operator.add, rest, first)


class Multiply(Rowwise):
    """The product of all the inputs, element by element."""

    def forward(self, first: Any, *rest: Any) -> Any:
        return functools.reduce(operator.mul, rest, first)


class Concatenate(Rowwise):
    """Joins all the inputs along an axis."""

    def __init__(self, axis: int = -1, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.axis = operator.index(axis)

    def forward(self, *inputs: Any) -> Any:
        return np.concatenate(inputs, self.axis)

    def _keeps_rows_apart(self) -> bool:
        return (self.axis > 0 or self.axis == -1) and super()._keeps_rows_apart()


class MatMul(Builtin):
    """``a @ b``, after swapping the last two axes of either if asked to."""

    def __init__(
        self, transpose_b: bool = False, *, transpose_a: bool = False, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.transpose_a, self.transpose_b = as_flag(transpose_a), as_flag(transpose_b)

    def forward(self, a: Any, b: Any) -> Any:
        a = np.swapaxes(a, -1, -2) if self.transpose_a else a
        return a @ (np.swapaxes(b, -1, -2) if self.transpose_b else b)


class Dropout(Rowwise):
    """In training, zeroes each element with probability `rate` and scales up the rest.

    With `whole`, one draw decides for the whole array. In test mode it does nothing.
    """

    def __init__(self, rate: float, *, whole: bool = False, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        require(0 <= rate < 1, f"Dropout's rate must be at least 0 and below 1, not {rate}")
        self.rate, self.whole = float(rate), as_flag(whole)

    def forward(self, x: Any, *, training: bool, rng: Stream) -> Any:
        if not training or not self.rate:
            return x
        kept = rng.bits(() if self.whole else x.shape) >= np.uint32(self.rate * 2**32)
        return np.where(kept, x * (1 / (1 - self.rate)), 0)
