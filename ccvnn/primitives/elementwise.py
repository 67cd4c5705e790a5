"""The family of element-wise ops, and the members that the family itself needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ccvnn.graph import Node, Op, Spec, next_serial
from ccvnn.primitives.base import Cotangent, Loops, Primitive, aligned, broadcast_shapes
from ccvnn.primitives.leaves import constant, scalar_value

BOOL = np.dtype(bool)


class Slope(NamedTuple):
    """The partial derivative ``times / over`` where `only` holds; elsewhere nothing flows."""

    times: Node | float | str = 1  # a string says why there is no such derivative
    over: Node | None = None
    only: Node | None = None

    def scale(self, x: Node) -> Node:
        """Return ``x * times / over``."""
        if isinstance(self.times, str):
            raise TypeError(self.times)
        if self.times != 1:
            x = -x if self.times == -1 else x * self.times
        return x if self.over is None else x / self.over

    def push(self, tangent: Node) -> Node:
        """Carry a tangent forwards."""
        return settle(Cotangent(self.scale(tangent), self.only))

    def pull(self, cotangent: Cotangent) -> Cotangent:
        """Carry a cotangent backwards."""
        value, mask, zeroed = cotangent
        if self.only is not None:
            mask = self.only if mask is None else mask & self.only
        return Cotangent(self.scale(value), mask, zeroed and self._keeps_zeros())

    def _keeps_zeros(self) -> bool:
        """Say whether the slope is a finite constant, by which a zero stays zero."""
        times = scalar_value(self.times) if isinstance(self.times, Node) else self.times
        over = 1 if self.over is None else scalar_value(self.over)
        is_finite = isinstance(times, int | float) and math.isfinite(times)
        return self.only is None and is_finite and over is not None and abs(over) > 0


# Maps the result and the inputs to one partial derivative per input, None meaning zero.
Partials = Callable[..., Sequence[Node | float | Slope | None]]


class Elementwise(Primitive):
    """An op that broadcasts its inputs and treats each element alone.

    Inputs already have the dtypes of the loop to run: promotion is the tracer's business.
    `reference` computes the op with NumPy. If it is a ufunc, a back end may borrow its inner loop.
    """

    form = "map"

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        partials: Partials | None = None,
        *,
        computed_as: "Elementwise | None" = None,
        cost: float = 1,
        commutative: bool = False,
        dtype: np.dtype[Any] | None = None,
    ) -> None:
        super().__init__(name)
        self.reference = reference
        self.partials = partials
        self.cost = cost
        self.commutative = commutative
        self.scalar_op = computed_as or self
        self._dtype = dtype

    def __call__(self, *operands: Node | float) -> Node:
        return self.node(as_nodes(operands))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        dtype = inputs[-1].dtype if self._dtype is None else self._dtype
        return Spec(broadcast_shapes(*[x.shape for x in inputs]), dtype)

    def loops(self, node: Node) -> Loops:
        axes = tuple([aligned(x.shape, node.shape) for x in node.inputs])
        return Loops(node.shape, tuple(range(node.ndim)), axes)

    def slopes(self, node: Node) -> list[Slope | None]:
        """Return the partial derivatives."""
        if self.partials is None:
            return [None] * len(node.inputs)
        partials = self.partials(node, *node.inputs)
        return [p if p is None or isinstance(p, Slope) else Slope(p) for p in partials]

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        total = None
        for slope, tangent in zip(self.slopes(node), tangents, strict=True):
            if slope is not None and tangent is not None:
                term = slope.push(cast(tangent, node.dtype))
                total = term if total is None else total + term
        return total

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        slope = self.slopes(node)[i]
        if slope is None:
            return None
        value, mask, zeroed = slope.pull(cotangent)
        return Cotangent(cast(value, node.inputs[i].dtype), mask, zeroed)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        def align(x: Node) -> Node:
            ones = (1,) * (node.ndim + 1 - x.ndim)
            return Op.registry["reshape"](x, (x.shape[0], *ones, *x.shape[1:]))

        inputs = [align(x) if b else x for x, b in zip(inputs, batched, strict=True)]
        return self.node(inputs, *node.params)


def elementwise(reference: Callable[..., Any], **options: Any) -> Callable[[Partials], Elementwise]:
    """Declare an element-wise op by its partial derivatives, under the function's name."""
    return lambda partials: Elementwise(partials.__name__, reference, partials, **options)


def as_nodes(operands: Sequence[Node | float]) -> list[Node]:
    """Turn the numbers among `operands` into constants of the other operands' dtype."""
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    return [x if isinstance(x, Node) else constant(x, dtype) for x in operands]


class Where(Elementwise):
    """Pick from two arrays by a boolean one."""

    def __call__(self, *operands: Node | float) -> Node:
        condition, *sides = operands
        assert isinstance(condition, Node)
        return self.node([condition, *as_nodes(sides)])

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        return where(node.inputs[0], *[0 if t is None else t for t in tangents[1:]])


class Cast(Elementwise):
    """Convert to another dtype, as ``astype`` does."""

    class Params(NamedTuple):
        dtype: np.dtype[Any]

    def __call__(self, x: Node, dtype: DTypeLike) -> Node:  # type: ignore[override]
        return x if x.dtype == dtype else self.node([x], np.dtype(dtype))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(inputs[0].shape, params.dtype)


class Alias(Elementwise):
    """The same value under a new identity, which a derivative can be taken with respect to."""

    class Params(NamedTuple):
        serial: int

    def __call__(self, x: Node) -> Node:  # type: ignore[override]
        return self.node([x], next_serial())


class Ensure(Elementwise):
    """Pass a boolean array on if all of it is true, and otherwise make the call raise."""

    class Params(NamedTuple):
        error: str  # the name of a built-in exception
        message: str

    def __call__(self, ok: Node, error: type[Exception], message: str) -> Node:  # type: ignore[override]
        return self.node([ok], error.__name__, message)


where = Where("where", np.where, lambda out, c, a, b: (None, Slope(only=c), Slope(only=~c)))
cast = Cast("cast", np.asarray, lambda out, x: (1,))
copy = Elementwise("copy", np.copy, lambda out, x: (1,))
alias = Alias("alias", lambda x, _: x, lambda out, x: (1,), computed_as=copy)
ensure = Ensure("ensure", lambda ok, *_: ok)
stop_gradient = Elementwise("stop_gradient", np.copy, computed_as=copy)


def settle(cotangent: Cotangent) -> Node:
    """Return a cotangent as plain numbers, fit to be summed."""
    value, mask, zeroed = cotangent
    return value if mask is None or zeroed else where(mask, value, 0)
