"""Reductions over any set of axes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn.graph import Node, Shape, Spec
from ccvnn.primitives.arithmetic import add, equal, maximum, minimum, not_equal
from ccvnn.primitives.base import Cotangent, Loops, Primitive
from ccvnn.primitives.elementwise import Elementwise, Slope, cast, settle
from ccvnn.primitives.linear import Linear
from ccvnn.primitives.views import broadcast, reshape

# The most terms that may be added one after another in a narrow dtype, and keep most of its digits.
LONGEST_RUN = {np.dtype(np.float16): 4, np.dtype(np.float32): 1024}


class Reduction(Primitive):
    """Fold some axes away with an element-wise op, in no particular order."""

    form = "reduce"

    class Params(NamedTuple):
        axes: tuple[int, ...]

    def __init__(self, name: str, combine: Elementwise) -> None:
        super().__init__(name)
        self.scalar_op = combine

    def __call__(self, x: Node, axes: Iterable[int], *, keepdims: bool = False) -> Node:
        axes = tuple(sorted(axes))
        result = self.node([x], axes) if axes else x
        return reshape(result, _kept(x.shape, axes)) if keepdims else result

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        (x,), axes = inputs, params.axes
        return Spec(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)

    def loops(self, node: Node) -> Loops:
        (x,), axes = node.inputs, node.params.axes
        every = tuple(range(x.ndim))
        return Loops(x.shape, tuple(axis for axis in every if axis not in axes), (every,))

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(inputs[0], [axis + 1 for axis in node.params.axes])

    @staticmethod
    def spread(node: Node, x: Node) -> Node:
        """Repeat an array shaped like the result over the input's shape."""
        shape = node.inputs[0].shape
        return broadcast(reshape(x, _kept(shape, node.params.axes)), shape)


class Sum(Reduction, Linear):
    """The sum, pairwise or blocked."""

    is_sum = True

    def start(self, node: Node) -> Any:
        return 0

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return self.spread(node, x)


class WeightedReduction(Reduction):
    """A reduction whose derivative is a weighted sum."""

    def slope(self, node: Node) -> Slope:
        """Return the derivative of the result by each element that went into it."""
        raise NotImplementedError

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        (tangent,) = tangents
        assert tangent is not None
        return reduce_sum(self.slope(node).push(tangent), node.params.axes)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        spread = reduce_sum.pull(node, cotangent, i)
        assert spread is not None
        return self.slope(node).pull(spread)


class Extreme(WeightedReduction):
    """The maximum or minimum. Elements that tie share the gradient equally."""

    def start(self, node: Node) -> Any:
        if node.dtype.kind in "iu":
            low, high = np.iinfo(node.dtype).min, np.iinfo(node.dtype).max
            return low if self.scalar_op is maximum else high
        if node.dtype.kind == "b":
            return self.scalar_op is minimum
        return -np.inf if self.scalar_op is maximum else np.inf

    def slope(self, node: Node) -> Slope:
        (x,), axes = node.inputs, node.params.axes
        picked = equal(x, self.spread(node, node)) | not_equal(x, x)
        return Slope(over=reduce_sum(cast(picked, x.dtype), axes, keepdims=True), only=picked)


reduce_sum = Sum("sum", add)
reduce_max = Extreme("max", maximum)
reduce_min = Extreme("min", minimum)


def _kept(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def unbroadcast(cotangent: Cotangent, shape: Shape) -> Cotangent:
    """Sum a cotangent down to the shape that it was broadcast from."""
    value, mask, _ = cotangent
    if value.shape == shape:
        return cotangent
    padded = (1,) * (value.ndim - len(shape)) + shape
    axes = [axis for axis, n in enumerate(value.shape) if n != padded[axis]]
    if mask is not None:
        mask = reshape(reduce_max(broadcast(mask, value.shape), axes), shape)
    return Cotangent(reshape(reduce_sum(settle(cotangent), axes), shape), mask, zeroed=True)
