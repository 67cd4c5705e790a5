"""Layers that carry a state along a sequence."""

from typing import Any, ClassVar, Unpack

import numpy as np

from ccvnn.nn.layers.base import TensorOptions, Weighted, as_flag, only_input, uniform, whole
from ccvnn.ops import sigmoid
from ccvnn.trace.checks import require
from ccvnn.transforms import scan


class Recurrent(Weighted):
    """A cell applied along the time axis of ``[batch, time, features]``.

    It is called as ``layer(x)``, or with first states of shape ``[batch, units]`` after `x`, which
    are otherwise zeros. Any number of batch axes will do, or none.

    There is one weight, of shape ``[gates * units, features + units]``: `W`, for the input, beside
    `U`, for the state. It starts uniform within ``1 / sqrt(units)``.

    Parameters
    ----------
    units : int
    bias : bool
    return_sequences : bool
        Whether the output is `h` at every step, as ``[batch, time, units]``, or only at the last.
    return_state : bool
        Whether the last states follow the output.
    go_backwards : bool
        Whether to start from the end. As in Keras, a sequence comes back in the order of its
        computation, so reverse it to line it up with the input.
    """

    _gates: ClassVar[int]
    _state_count: ClassVar[int]

    def __init__(
        self,
        units: int,
        bias: bool = True,
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        **options: Unpack[TensorOptions],
    ) -> None:
        super().__init__(**options)
        self.units, self.bias = whole(units, "units"), as_flag(bias)
        self.return_sequences, self.return_state = as_flag(return_sequences), as_flag(return_state)
        self.go_backwards = as_flag(go_backwards)
        if return_state:
            self.output_count = 1 + self._state_count

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        x = only_input(self, inputs[:1], least_rank=2)
        shape = self._gates * self.units, x.shape[-1] + self.units
        weight = uniform(rng, shape, 1 / self.units, self._dtype_for(x))
        bias = {"bias": self._first_bias().astype(weight.dtype)} if self.bias else {}
        return {"weight": weight} | bias

    def forward(self, x: Any, *states: Any, weight: Any, bias: Any = None) -> Any:
        features = weight.shape[1] - self.units
        if x.ndim < 2 or x.shape[-1] != features:
            raise ValueError(
                f"{self!r} was built for sequences of {features} features, not {x.shape}"
            )
        if bias is None:
            bias = np.zeros(self._first_bias().shape, weight.dtype)
        x = np.moveaxis(self._cast(x, weight), -2, 0)
        x = x[::-1] if self.go_backwards else x
        # No step has to wait for these, so all of them are one large product.
        inputs = x @ weight[:, :features].T + self._input_bias(bias)
        recurrent = weight[:, features:].T

        def step(states: tuple[Any, ...], from_input: Any) -> tuple[Any, Any]:
            states = self._cell(from_input, states[0] @ recurrent, bias, *states)
            return states, states[0] if self.return_sequences else None

        states, sequence = scan(step, self._first_states(states, inputs), inputs)
        output = np.moveaxis(sequence, 0, -2) if self.return_sequences else states[0]
        return (output, *states) if self.return_state else output

    def _first_states(self, given: tuple[Any, ...], inputs: Any) -> tuple[Any, ...]:
        shape = (*inputs.shape[1:-1], self.units)
        if not given:
            return (np.zeros_like(inputs, shape=shape),) * self._state_count
        shapes = [each.shape for each in given]
        expected = [shape] * self._state_count
        require(
            shapes == expected, f"{self!r} takes first states of shapes {expected}, not {shapes}"
        )
        return tuple(each.astype(inputs.dtype) for each in given)

    def _first_bias(self) -> Any:
        raise NotImplementedError

    def _input_bias(self, bias: Any) -> Any:
        return bias

    def _cell(self, from_input: Any, from_state: Any, bias: Any, *states: Any) -> tuple[Any, ...]:
        raise NotImplementedError


class GRU(Recurrent):
    """A gated recurrent unit, with one state `h`. See `Recurrent` for the shapes and options.

    With ``a = x @ W.T + bias[0]`` and ``b = h @ U.T + bias[1]``, each cut in three::

        r, z = sigmoid(a_r + b_r), sigmoid(a_z + b_z)
        h = (1 - z) * tanh(a_n + r * b_n) + z * h

    The bias has shape ``[2, 3 * units]`` and starts at 0.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> nn.GRU(4, return_sequences=True)(np.ones((32, 10, 3))).shape
    (32, 10, 4)
    """

    _gates, _state_count = 3, 1

    def _first_bias(self) -> Any:
        return np.zeros((2, 3 * self.units))

    def _input_bias(self, bias: Any) -> Any:
        return bias[0]

    def _cell(self, from_input: Any, from_state: Any, bias: Any, h: Any) -> tuple[Any, ...]:
        a_r, a_z, a_n = np.split(from_input, 3, axis=-1)
        b_r, b_z, b_n = np.split(from_state + bias[1], 3, axis=-1)
        new = np.tanh(a_n + sigmoid(a_r + b_r) * b_n)
        return (new + sigmoid(a_z + b_z) * (h - new),)


class LSTM(Recurrent):
    """A long short-term memory, with states `h` and `c`. See `Recurrent` for shapes and options.

    With ``x @ W.T + h @ U.T + bias`` cut into `i`, `f`, `g` and `o`::

        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    The bias has shape ``[4 * units]``. It starts at 1 for `f`, so that the layer begins by
    remembering, and otherwise at 0.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> output, h, c = nn.LSTM(4, return_state=True)(np.ones((32, 10, 3)))
    >>> c.shape
    (32, 4)
    """

    _gates, _state_count = 4, 2

    def _first_bias(self) -> Any:
        return np.repeat([0, 1, 0, 0], self.units)

    def _cell(self, from_input: Any, from_state: Any, bias: Any, h: Any, c: Any) -> tuple[Any, ...]:
        i, f, g, o = np.split(from_input + from_state, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
