"""Arrays that compiled functions update in place."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccvnn import primitives as p
from ccvnn.graph import Spec
from ccvnn.trace.context import begin_operation
from ccvnn.trace.symbol import Symbol, argument, node_of


class Variable:
    """A parameter or a piece of state.

    A trace turns its reads into an input and its last write into an output. The variable owns
    `array` for life: change the contents, and compiled functions see them without recompiling.
    """

    __slots__ = ("_array",)

    def __init__(self, value: ArrayLike) -> None:
        value = np.asarray(value)
        # Start on a cache line, so that no vector load straddles two.
        memory = np.empty(value.nbytes + 64, np.uint8)
        offset = -memory.__array_interface__["data"][0] % 64
        self._array: NDArray[Any] = np.ndarray(value.shape, value.dtype, memory, offset)
        self._array[...] = value

    @property
    def array(self) -> NDArray[Any]:
        """The live storage."""
        return self._array

    @property
    def spec(self) -> Spec:
        """The shape and dtype."""
        return Spec(self._array.shape, self._array.dtype)

    def read(self) -> Symbol:
        """Return the current value in the trace."""
        trace = begin_operation()
        if self not in trace.reads:
            trace.reads[self] = p.placeholder(self.spec)
        return argument(trace.writes.get(self, trace.reads[self]))

    def write(self, value: Any) -> None:
        """Set the value for the rest of the trace, and at the end of each compiled call."""
        self.read()
        node = p.broadcast(node_of(value, self._array.dtype), self._array.shape)
        begin_operation().writes[self] = node

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self._array,)
