"""The element-wise ops that have kernels of our own, and comparisons and logic.

Each function maps the result and the inputs to the partial derivatives.
"""

from typing import Any

import numpy as np

from ccvnn.graph import Node
from ccvnn.primitives.elementwise import BOOL, Elementwise, Slope, elementwise, where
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


@elementwise(np.absolute)
def absolute(out: Node, x: Node) -> Any:
    return (sign(x),)


def _picked(a: Node, b: Node, *, lost: Node) -> Slope:
    """The operand that was picked takes the gradient, and a tie shares it."""
    return Slope(where(equal(a, b), constant(0.5, a.dtype), 1), only=~lost)


@elementwise(np.maximum)
def maximum(out: Node, a: Node, b: Node) -> Any:
    return _picked(a, b, lost=a < b), _picked(a, b, lost=b < a)


@elementwise(np.minimum)
def minimum(out: Node, a: Node, b: Node) -> Any:
    return _picked(a, b, lost=b < a), _picked(a, b, lost=a < b)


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
    # x**0 is 1 for every x and 0**y is 0 for every positive y, so neither has a slope.
    varies = ~(equal(x, 0) & (y > 0))
    return Slope(y * power(x, y - 1), only=not_equal(y, 0)), Slope(out * log(x), only=varies)
