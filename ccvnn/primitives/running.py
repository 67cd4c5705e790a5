"""Running products, maxima and their kin, and the product of an array's elements."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ccvnn.graph import Node, Spec
from ccvnn.primitives import arithmetic, ufuncs
from ccvnn.primitives.assembly import assemble
from ccvnn.primitives.base import Cotangent, Loops, Primitive
from ccvnn.primitives.elementwise import Elementwise, Slope, settle
from ccvnn.primitives.indexing import cumsum, flip
from ccvnn.primitives.linear import full
from ccvnn.primitives.reductions import WeightedReduction
from ccvnn.primitives.views import Span, along, broadcast, crop, reshape, transpose


class Running(Primitive):
    """``y[i] = combine(y[i - 1], x[i])`` along an axis, in order.

    Its derivative obeys a linear recurrence, which is solved without dividing by anything.
    """

    form = "accumulate"
    cost = 60

    class Params(NamedTuple):
        axis: int

    def __init__(self, combine: Elementwise) -> None:
        super().__init__(f"running_{combine.name}")
        self.scalar_op = combine

    def __call__(self, x: Node, axis: int) -> Node:
        return x if x.size == 0 or x.shape[axis] == 1 else self.node([x], axis)

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return inputs[0].spec

    def loops(self, node: Node) -> Loops:
        return cumsum.loops(node)

    def _slopes(self, node: Node) -> tuple[Node, Node]:
        """Return the derivatives of each ``y[i]`` by ``y[i - 1]`` and by ``x[i]``."""
        (x,), axis = node.inputs, node.params.axis
        n = x.shape[axis] - 1
        step = self.scalar_op(_part(node, axis, 0, n), _part(x, axis, 1, n))
        ones, first = full(step.shape, 1, x), _part(x, axis, 0, 1).shape
        by_last, by_x = (
            assemble.concatenate([full(first, 1, x), broadcast(s.push(ones), step.shape)], axis)
            for s in self.scalar_op.slopes(step)
            if s is not None
        )
        return by_last, by_x

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        (tangent,), (by_last, by_x) = tangents, self._slopes(node)
        assert tangent is not None
        return _recurrence(by_last, by_x * tangent, node.params.axis)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        (by_last, by_x), axis = self._slopes(node), node.params.axis
        mask = cotangent.mask and cumsum.transpose(node, broadcast(cotangent.mask, node.shape), 0)
        carried = _shifted(flip(settle(Cotangent(by_last, mask)), axis), axis)
        totals = flip(_recurrence(carried, flip(settle(cotangent), axis), axis), axis)
        return Cotangent(by_x * totals, mask)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(inputs[0], node.params.axis + 1)


def _part(x: Node, axis: int, start: int, length: int) -> Node:
    return crop(x, along(x.shape, axis, Span(start, 1, length)))


def _shifted(x: Node, axis: int) -> Node:
    """Move everything one place on, and put a 1 first."""
    ones = full(_part(x, axis, 0, 1).shape, 1, x)
    return assemble.concatenate([ones, _part(x, axis, 0, x.shape[axis] - 1)], axis)


def _recurrence(a: Node, b: Node, axis: int) -> Node:
    """Solve ``y[i] = a[i] * y[i - 1] + b[i]`` from ``y[0] = b[0]``, by doubling the reach."""
    n, reach = b.shape[axis], 1
    while reach < n:
        rest = along(b.shape, axis, Span(reach, 1, n - reach))
        a_before, b_before = (_part(x, axis, 0, n - reach) for x in (a, b))
        b = assemble.update(b, rest, crop(a, rest) * b_before + crop(b, rest))
        a = assemble.update(a, rest, crop(a, rest) * a_before)
        reach *= 2
    return b


running = {
    op.name: Running(op)
    for op in (
        arithmetic.multiply,
        arithmetic.maximum,
        arithmetic.minimum,
        ufuncs.fmax,
        ufuncs.fmin,
        ufuncs.logaddexp,
        ufuncs.bitwise_and,
        ufuncs.bitwise_or,
        ufuncs.bitwise_xor,
    )
}


class Product(WeightedReduction):
    """The product. An element's slope is the product of the others, even where some are 0."""

    cost = 8

    def start(self, node: Node) -> Any:
        return 1

    def slope(self, node: Node) -> Slope:
        (x,), axes = node.inputs, node.params.axes
        if x.size == 0:
            return Slope()
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        moved, last = transpose(x, order), node.ndim
        rows = reshape(moved, (*node.shape, math.prod(x.shape[axis] for axis in axes)))
        before, after = (
            running["multiply"](_shifted(each, last), last) for each in (rows, flip(rows, last))
        )
        others = reshape(before * flip(after, last), moved.shape)
        return Slope(transpose(others, [order.index(axis) for axis in range(x.ndim)]))


reduce_prod = Product("prod", arithmetic.multiply)
