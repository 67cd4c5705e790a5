"""Ops along one axis that the kernel walks by itself: gather, scatter and running totals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn.graph import Node, Shape, Spec
from ccvnn.primitives.arithmetic import add, maximum
from ccvnn.primitives.base import CORE, Axes, Cotangent, Loops, aligned, broadcast_shapes
from ccvnn.primitives.elementwise import Elementwise, settle
from ccvnn.primitives.leaves import constant
from ccvnn.primitives.linear import Linear, full
from ccvnn.primitives.views import Span, along, broadcast, crop, reshape, with_batch


def _put(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _indexed(shape: Shape, extents: Shape, axis: int) -> Axes:
    return _put(aligned(shape, extents), axis, CORE)


def _lead(inputs: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    pairs = zip(inputs, batched, strict=True)
    return [x if has_axis else reshape(x, (1, *x.shape)) for x, has_axis in pairs]


class Gather(Linear):
    """``take_along_axis``: the table and the int64 indices have one rank, and broadcast.

    A negative index counts from the end, and one out of range makes the call raise IndexError.
    """

    form = "gather"
    cost = 16

    def __call__(self, table: Node, indices: Node, axis: int) -> Node:
        return self.node([table, indices], axis)

    def infer(self, inputs: Sequence[Node], *params: Any) -> Spec:
        (table, indices), (axis,) = inputs, params
        return Spec(broadcast_shapes(_put(table.shape, axis, 1), indices.shape), table.dtype)

    def loops(self, node: Node) -> Loops:
        (table, indices), (axis,) = node.inputs, node.params
        axes = _indexed(table.shape, node.shape, axis), aligned(indices.shape, node.shape)
        return Loops(node.shape, tuple(range(node.ndim)), axes)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        (table, indices), (axis,) = node.inputs, node.params
        read = broadcast(constant(True) if cotangent.mask is None else cotangent.mask, node.shape)
        value = scatter_add(settle(cotangent), indices, axis, table.shape)
        return Cotangent(value, scatter_add(read, indices, axis, table.shape), zeroed=True)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self.node(_lead(inputs, batched), node.params[0] + 1)


class Scatter(Linear):
    """The reverse of `gather`: fold each value into the place of a table that its index names."""

    form = "scatter"
    cost = 24

    def __init__(self, name: str, combine: Elementwise, empty: int) -> None:
        super().__init__(name)
        self.combine = combine
        self.empty = empty
        self.is_sum = combine is add

    @property
    def kernel(self) -> str:
        return self.combine.kernel

    def __call__(self, values: Node, indices: Node, axis: int, shape: Shape) -> Node:
        return self.node([values, indices], axis, shape)

    def infer(self, inputs: Sequence[Node], *params: Any) -> Spec:
        return Spec(params[1], inputs[0].dtype)

    def start(self, node: Node) -> Any:
        return self.empty

    def loops(self, node: Node) -> Loops:
        (values, indices), (axis, shape) = node.inputs, node.params
        axes = tuple(range(node.ndim)), aligned(indices.shape, values.shape)
        return Loops(values.shape, _indexed(shape, values.shape, axis), axes)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return broadcast(gather(x, node.inputs[1], node.params[0]), node.inputs[0].shape)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        values, indices = with_batch(inputs, batched)[0], _lead(inputs, batched)[1]
        return self(values, indices, node.params[0] + 1, (values.shape[0], *node.shape))


class Cumsum(Linear):
    """Running totals along an axis, added in order."""

    form = "accumulate"
    kernel = "add"
    cost = 16

    def __call__(self, x: Node, axis: int) -> Node:
        return x if x.size == 0 else self.node([x], axis)

    def infer(self, inputs: Sequence[Node], *params: Any) -> Spec:
        return inputs[0].spec

    def loops(self, node: Node) -> Loops:
        extents = _put(node.shape, node.params[0], 1)
        axes = _indexed(node.shape, extents, node.params[0])
        return Loops(extents, axes, (axes,))

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        (axis,) = node.params
        return flip(self(flip(x, axis), axis), axis)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        settled = Cotangent(settle(cotangent), cotangent.mask, zeroed=True)
        return super().pull(node, settled, i)  # booleans add up to "any"

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(inputs[0], node.params[0] + 1)


gather = Gather("gather")
scatter_add = Scatter("scatter_add", add, 0)
# For integers: finds the last of several writes to one place, and leaves -1 where there is none.
scatter_max = Scatter("scatter_max", maximum, -1)
cumsum = Cumsum("cumsum")


def flip(x: Node, axis: int) -> Node:
    """Reverse an axis."""
    n = x.shape[axis]
    return crop(x, along(x.shape, axis, Span(n - 1, -1, n)))


def iota(length: int) -> Node:
    """Return 0, 1, 2 and so on as int64, for a length that may be symbolic."""
    if isinstance(length, int):
        return constant(np.arange(length))
    return cumsum(full((length,), 1, constant(1)), 0) - 1
