"""Ops along one axis that the kernel walks by itself: gather, scatter and running totals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn.graph import Node, Shape, Spec
from ccvnn.primitives.arithmetic import add, equal, maximum
from ccvnn.primitives.base import CORE, Axes, Cotangent, Loops, aligned, broadcast_shapes
from ccvnn.primitives.elementwise import Elementwise, cast, copy, settle, where
from ccvnn.primitives.leaves import constant, size
from ccvnn.primitives.linear import Linear, full
from ccvnn.primitives.reductions import LONGEST_RUN, reduce_max
from ccvnn.primitives.spans import is_concrete
from ccvnn.primitives.views import Span, along, broadcast, crop, reshape, with_batch


def _with(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _indexed(shape: Shape, extents: Shape, axis: int) -> Axes:
    return _with(aligned(shape, extents), axis, CORE)


def _lead(inputs: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    pairs = zip(inputs, batched, strict=True)
    return [x if has_axis else reshape(x, (1, *x.shape)) for x, has_axis in pairs]


class Gather(Linear):
    """``take_along_axis``: the table and the int64 indices have one rank, and broadcast.

    A negative index counts from the end, and one out of range makes the call raise IndexError.
    """

    form = "gather"
    scalar_op = copy
    cost = 16

    class Params(NamedTuple):
        axis: int

    def __call__(self, table: Node, indices: Node, axis: int) -> Node:
        return self.node([table, indices], axis)

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        (table, indices), axis = inputs, params.axis
        return Spec(broadcast_shapes(_with(table.shape, axis, 1), indices.shape), table.dtype)

    def loops(self, node: Node) -> Loops:
        (table, indices), axis = node.inputs, node.params.axis
        axes = _indexed(table.shape, node.shape, axis), aligned(indices.shape, node.shape)
        return Loops(node.shape, tuple(range(node.ndim)), axes)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        (table, indices), axis = node.inputs, node.params.axis
        read = broadcast(constant(True) if cotangent.mask is None else cotangent.mask, node.shape)
        terms, count, length = settle(cotangent), indices.shape[axis], table.shape[axis]
        if node.dtype in LONGEST_RUN and is_concrete((count, length)):
            is_long = count > LONGEST_RUN[node.dtype] * length
            terms = cast(terms, np.float64) if is_long else terms
        value = cast(scatter_add(terms, indices, axis, table.shape), node.dtype)
        return Cotangent(value, scatter_add(read, indices, axis, table.shape), zeroed=True)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self.node(_lead(inputs, batched), node.params.axis + 1)


class Scatter(Linear):
    """The reverse of `gather`: fold each value into the place of a table that its index names."""

    form = "scatter"
    cost = 24

    class Params(NamedTuple):
        axis: int
        shape: Shape

    def __init__(self, name: str, combine: Elementwise, empty: int) -> None:
        super().__init__(name)
        self.scalar_op = combine
        self.empty = empty
        self.is_sum = combine is add

    def __call__(self, values: Node, indices: Node, axis: int, shape: Shape) -> Node:
        return self.node([values, indices], axis, shape)

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(params.shape, inputs[0].dtype)

    def start(self, node: Node) -> Any:
        return self.empty

    def loops(self, node: Node) -> Loops:
        values, indices = node.inputs
        axis, shape = node.params.axis, node.params.shape
        axes = tuple(range(node.ndim)), aligned(indices.shape, values.shape)
        return Loops(values.shape, _indexed(shape, values.shape, axis), axes)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return broadcast(gather(x, node.inputs[1], node.params.axis), node.inputs[0].shape)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        values, indices = with_batch(inputs, batched)[0], _lead(inputs, batched)[1]
        return self(values, indices, node.params.axis + 1, (values.shape[0], *node.shape))


class Update(Linear):
    """A table with values scattered into it, in order. Its inputs are those two and the indices."""

    form = "scatter"

    class Params(NamedTuple):
        axis: int

    def __init__(self, name: str, combine: Elementwise) -> None:
        super().__init__(name)
        self.scalar_op = combine

    def __call__(self, table: Node, values: Node, indices: Node, axis: int) -> Node:
        return table if values.size == 0 else self.node([table, values, indices], axis)

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return inputs[0].spec

    def updates(self, node: Node) -> bool:
        return True

    def loops(self, node: Node) -> Loops:
        (_, values, indices), each = node.inputs, tuple(range(node.ndim))
        axes = (None,) * node.ndim, each, aligned(indices.shape, values.shape)
        return Loops(values.shape, _indexed(node.shape, values.shape, node.params.axis), axes, each)


class Put(Update):
    """``put_along_axis`` on a copy of the table. Where an index repeats, the last write wins.

    The values have the table's shape on the other axes, and the indices broadcast to the values.
    """

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        (_, values, indices), axis = node.inputs, node.params.axis
        value, mask = settle(cotangent), broadcast(cotangent.mask or constant(True), node.shape)
        if i == 0:
            value, mask = (self(x, full(values.shape, 0, x), indices, axis) for x in (value, mask))
            return Cotangent(value, mask, zeroed=True)
        taken = gather(value, indices, axis), cotangent.mask and gather(mask, indices, axis)
        is_last = _is_last(indices, axis, node.shape[axis])
        if is_last is None:
            return Cotangent(*taken, zeroed=True)
        return Cotangent(taken[0], taken[1] & is_last if taken[1] else is_last)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        table, values, _ = with_batch(inputs, batched)
        return self(table, values, _lead(inputs, batched)[2], node.params.axis + 1)


def _turns(indices: Node, axis: int) -> Node:
    count = indices.shape[axis]
    return reshape(iota(count), _with((1,) * indices.ndim, axis, count))


def last_writers(indices: Node, axis: int, length: int) -> Node:
    """Return, for each place along an axis, the number of the last index that names it, or -1."""
    turns = broadcast(_turns(indices, axis), indices.shape)
    return scatter_max(turns, indices, axis, _with(indices.shape, axis, length))


def _is_last(indices: Node, axis: int, length: int) -> Node | None:
    """Return which indices no later one repeats, or None if that is known of them all."""
    count, is_fixed = indices.shape[axis], is_concrete((*indices.shape, length))
    if count == 1:
        return None
    if is_fixed and indices.op is constant:
        ordered = np.sort(constant.value(indices) % max(1, length), axis)
        if np.diff(ordered, axis=axis).all():
            return None
    turns = _turns(indices, axis)
    if not is_fixed or count**2 > length:
        return equal(gather(last_writers(indices, axis, length), indices, axis), turns)
    # A few indices are compared with each other, so that the table's length costs nothing.
    places = where(indices < 0, indices + size(length, np.int64), indices)
    down, across = (
        (*indices.shape[:axis], *pair, *indices.shape[axis + 1 :])
        for pair in ((count, 1), (1, count))
    )
    rivals = where(
        equal(reshape(places, down), reshape(places, across)),
        reshape(turns, (count, *turns.shape[axis + 1 :])),
        -1,
    )
    return equal(reduce_max(rivals, [axis + 1]), turns)


class Cumsum(Linear):
    """Running totals along an axis, added in order."""

    form = "accumulate"
    scalar_op = add
    cost = 16

    class Params(NamedTuple):
        axis: int

    def __call__(self, x: Node, axis: int) -> Node:
        return x if x.size == 0 else self.node([x], axis)

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return inputs[0].spec

    def loops(self, node: Node) -> Loops:
        extents = _with(node.shape, node.params.axis, 1)
        axes = _indexed(node.shape, extents, node.params.axis)
        return Loops(extents, axes, (axes,))

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        axis = node.params.axis
        return flip(self(flip(x, axis), axis), axis)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        settled = Cotangent(settle(cotangent), cotangent.mask, zeroed=True)
        return super().pull(node, settled, i)  # booleans add up to "any"

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(inputs[0], node.params.axis + 1)


gather = Gather("gather")
scatter_add = Scatter("scatter_add", add, 0)
# For integers: finds the last of several writes to one place, and leaves -1 where there is none.
scatter_max = Scatter("scatter_max", maximum, -1)
put = Put("put", copy)
put_add = Update("put_add", add)  # only the compiler makes it, after any transform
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
