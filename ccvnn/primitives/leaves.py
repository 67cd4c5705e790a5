"""Nodes without inputs: placeholders, constants and symbolic sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ccvnn.graph import Dim, Node, Spec, next_serial
from ccvnn.primitives.base import Primitive


class Leaf(Primitive):
    """An op that is given its spec."""

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return params.spec


class Placeholder(Leaf):
    """An input of a graph, equal to no other."""

    class Params(NamedTuple):
        spec: Spec
        serial: int

    def __call__(self, spec: Spec) -> Node:
        return self.node((), spec, next_serial())


class Constant(Leaf):
    """An array fixed in the graph. It is kept as bytes, which are immutable and hashable."""

    class Params(NamedTuple):
        spec: Spec
        data: bytes

    def __call__(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Node:
        array = np.asarray(value, dtype)
        return self.node((), Spec(array.shape, array.dtype), array.tobytes())

    def value(self, node: Node) -> NDArray[Any]:
        """Return the array, read-only."""
        return np.frombuffer(node.params.data, node.dtype).reshape(node.shape)

    def show(self, params: Any) -> list[str]:
        return [
            "..." if params.spec.shape else str(np.frombuffer(params.data, params.spec.dtype)[0])
        ]


class Size(Leaf):
    """A length as a number. It is a constant unless the length is symbolic."""

    class Params(NamedTuple):
        spec: Spec
        length: Dim

    def __call__(self, length: int | Dim, dtype: DTypeLike) -> Node:
        return self.node((), Spec((), np.dtype(dtype)), length)

    def node(self, inputs: Sequence[Node], *params: Any) -> Node:
        spec, length = params
        if isinstance(length, Dim):
            return super().node(inputs, *params)
        return constant(length, spec.dtype)


placeholder = Placeholder("placeholder")
constant = Constant("constant")
size = Size("size")


def scalar_value(node: Node) -> Any:
    """Return the Python number that a 0-d constant holds, or None for any other node."""
    return constant.value(node).item() if node.op is constant and not node.shape else None
