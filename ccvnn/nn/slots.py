"""Declarations of a layer's tensors, and their first values."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ccvnn.trace.symbol import as_array

Initializer = Callable[[np.random.Generator, tuple[int, ...]], Any]


class Slot(enum.Enum):
    """The slot of a `Command` that takes the next input."""

    IN = enum.auto()


IN = Slot.IN


class Tensor:
    """A first value: an array, or a shape and a function that makes one."""

    def __init__(self, init: Any, initializer: Initializer | None = None) -> None:
        if isinstance(init, tuple) and len(init) == 2 and callable(init[1]):
            init, initializer = init
        if not (initializer is None or callable(initializer)):
            raise TypeError(f"an initializer is a function of (rng, shape), not {initializer!r}")
        self._initializer = initializer
        if initializer is not None or isinstance(init, tuple):
            self._value, self._has_dtype = np.broadcast_to(0.0, init), False
        else:
            self._value, self._has_dtype = np.array(as_array(init)), hasattr(init, "dtype")

    def make(self, rng: np.random.Generator, dtype: DTypeLike) -> NDArray[Any]:
        """Return the value. It takes `dtype` unless it was given as an array."""
        value, shape = self._value, self._value.shape
        if self._initializer is not None:
            value = as_array(self._initializer(rng, shape))
            if value.shape != shape:
                raise ValueError(f"the initializer was asked for {shape}, but made {value.shape}")
        return value if self._has_dtype else value.astype(dtype)


class Trainable(Tensor):
    """A parameter: ``Trainable(array)`` or ``Trainable(shape, initializer)``.

    The initializer is called as ``initializer(rng, shape)``; a tuple without one gives zeros.
    An array keeps its dtype. Anything else takes that of the layer's input, at least float32.
    """


class State(Tensor):
    """A tensor that is saved but not trained, declared like `Trainable`.

    The layer's function receives it as an array that it may write to in place.
    """


def parameter_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 for float16, which is fit to store data in but not to train."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def real_dtype(inputs: Sequence[Any]) -> np.dtype[Any]:
    """Return the dtype of the first floating-point input, and at least float32."""
    reals = (parameter_dtype(x.dtype) for x in inputs if x.dtype.kind == "f")
    return next(reals, np.dtype(np.float32))
