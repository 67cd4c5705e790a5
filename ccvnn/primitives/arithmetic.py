"""The element-wise ops that have kernels of our own, and comparisons and logic.

Each function maps the result and the inputs to the partial derivatives.
"""

from typing import Any

import numpy as np

from ccvnn.graph import Node
from ccvnn.primitives.elementwise import BOOL, Elementwise, Slope, cast, elementwise, where
from ccvnn.primitives.leaves import constant

less = Elementwise("less", np.less, dtype=BOOL)
less_equal = Elementwise("less_equal", np.less_equal, dtype=BOOL)
equal = Elementwise("equal", np.equal, dtype=BOOL, commutative=True)
not_equal = Elementwise("not_equal", np.not_equal, dtype=BOOL, commutative=True)
logical_and = Elementwise("logical_and", np.logical_and, dtype=BOOL, commutative=True)
logical_or = Elementwise("logical_or", np.logical_or, dtype=BOOL, commutative=True)
logical_not = Elementwise("logical_not", np.logical_not, dtype=BOOL)
sign = Elementwise("sign", np.sign)


@elementwise(np.add, commutative=True)
def add(out: Node, a: Node, b: Node) -> Any:
    return 1, 1


@elementwise(np.subtract)
def subtract(out: Node, a: Node, b: Node) -> Any:
    return 1, -1


# The sum and difference that rules write. Only these may share a rounding with a product.
plus = Elementwise("plus", np.add, add.partials, computed_as=add, commutative=True)
minus = Elementwise("minus", np.subtract, subtract.partials, computed_as=subtract)
# Only the compiler makes these, of such a sum and its product.
product_plus = Elementwise("product_plus", lambda a, b, c: a * b + c)
product_minus = Elementwise("product_minus", lambda a, b, c: a * b - c)
minus_product = Elementwise("minus_product", lambda a, b, c: c - a * b)


@elementwise(np.negative)
def negative(out: Node, x: Node) -> Any:
    return (-1,)


@elementwise(np.multiply, commutative=True)
def multiply(out: Node, a: Node, b: Node) -> Any:
    return b, a


@elementwise(np.square)
def square(out: Node, x: Node) -> Any:
    return (2 * x,)


@elementwise(np.divide, cost=3)
def divide(out: Node, a: Node, b: Node) -> Any:
    return Slope(over=b), Slope(-out, over=b)


@elementwise(np.sqrt, cost=5)
def sqrt(out: Node, x: Node) -> Any:
    return (Slope(0.5, over=out),)


def by_order(at_corner: Node, first: Node | float, higher: Node) -> Node:
    """Return one slope for first derivatives, and another for those of a higher order.

    The choice is a flag, ``b <= b``, which a higher derivative turns into ``b < b``. Being made of
    the data, it stays beside the slope in loops and bundles. The compiler folds it away.
    """
    return where(at_corner <= at_corner, first, higher)


def is_order_flag(node: Node) -> bool:
    """Say whether a node is the flag of `by_order`, in either state."""
    if node.op not in (less, less_equal):
        return False
    return node.inputs[0] is node.inputs[1] and node.inputs[0].dtype == BOOL


def slope_of_abs(x: Node) -> Node:
    """Return the sign. For higher derivatives, 0 counts as positive and -0 as negative."""
    is_zero = equal(x, 0)
    return by_order(is_zero, sign(x), sign(where(is_zero, 1 / x, x)))


@elementwise(np.absolute)
def absolute(out: Node, x: Node) -> Any:
    return (slope_of_abs(x),)


def shares(a: Node, b: Node, *, of_larger: bool) -> tuple[Node, Node]:
    """Return the slopes by two operands, where each is picked. A tie shares the gradient.

    For higher derivatives it goes to one operand, on the side that `slope_of_abs` takes.
    """
    if a.op is constant and b.op is not constant:
        return shares(b, a, of_larger=of_larger)[::-1]
    is_tied, is_below = equal(a, b), 1 / (a - b) < 0
    to_a = cast(~is_below if of_larger else is_below, a.dtype)
    of_a, of_b = (where(is_tied, by_order(is_tied, 0.5, x), 1) for x in (to_a, 1 - to_a))
    return of_a, of_b


@elementwise(np.maximum)
def maximum(out: Node, a: Node, b: Node) -> Any:
    of_a, of_b = shares(a, b, of_larger=True)
    return Slope(of_a, only=~(a < b)), Slope(of_b, only=~(b < a))


@elementwise(np.minimum)
def minimum(out: Node, a: Node, b: Node) -> Any:
    of_a, of_b = shares(a, b, of_larger=False)
    return Slope(of_a, only=~(b < a)), Slope(of_b, only=~(a < b))


@elementwise(lambda x: np.maximum(x, 0))
def relu(out: Node, x: Node) -> Any:
    # Asking the result lets the input die early.
    return (Slope(only=not_equal(out, 0)),)


@elementwise(np.exp, cost=7)
def exp(out: Node, x: Node) -> Any:
    return (out,)


@elementwise(np.log, cost=9)
def log(out: Node, x: Node) -> Any:
    return (Slope(over=x),)


@elementwise(np.sin, cost=13)
def sin(out: Node, x: Node) -> Any:
    return (cos(x),)


@elementwise(np.cos, cost=13)
def cos(out: Node, x: Node) -> Any:
    return (-sin(x),)


@elementwise(np.tanh, cost=10)
def tanh(out: Node, x: Node) -> Any:
    return (1 - square(out),)


@elementwise(lambda x: np.exp(-np.logaddexp(0, -x)), cost=11)
def sigmoid(out: Node, x: Node) -> Any:
    return (out * sigmoid(-x),)  # 1 - out would cancel to 0 for large x


@elementwise(lambda x: np.logaddexp(0, x), cost=22)
def softplus(out: Node, x: Node) -> Any:
    return (sigmoid(x),)


@elementwise(np.power, cost=50)
def power(out: Node, x: Node, y: Node) -> Any:
    # x**0 is 1 for every x. Where it can be, that slope is computed as 0, so that y can move it.
    lower, by_x = power(x, y - 1), not_equal(y, 0)
    if y.op is not constant:
        by_x |= (absolute(lower) < np.inf) & (absolute(x) < np.inf)
    # 0**y is 0 for every positive y, and inf**y for every negative one.
    by_y = ~(equal(x, 0) & (y > 0))
    return Slope(y * lower, only=by_x), Slope(out * log(where(equal(out, 0), 1, x)), only=by_y)
