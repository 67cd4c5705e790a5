"""Functions that ONNX Runtime lacks in float64, or gets wrong in their tails, made of others.

Each keeps its relative accuracy over the whole line, and its slope at 0 when it is loaded back.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.primitives import ufuncs as u

_LARGE = 1e9  # from here on, 1 + x * x rounds to x * x
# The sum is pi / 2. The first two have 33 bits, so their multiples are exact.
_RIGHT_ANGLE = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_TAIL_END = 26.5  # erfc is about to leave the normal numbers of float64
_TAIL_SCALE = 3.0  # the scaled erfc is nearly a polynomial in x / (x + this)
_TAIL_DEGREES = {4: 9, 8: 22}  # by the size of the dtype: the least that reach its precision


def _magnitude(x: Node) -> Node:
    """Return ``abs(x)``, but with a slope of 1 at 0."""
    return p.where(x < 0, -x, x)


def _odd(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """Extend a function of positive numbers, so that ``f(-x)`` is ``-f(x)``."""

    @functools.wraps(function)
    def extended(x: Node) -> Node:
        y = function(_magnitude(x))
        return p.where(x < 0, -y, y)

    return extended


def _polynomial(x: Node, coefficients: list[float]) -> Node:
    total = p.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def sigmoid(x: Node) -> Node:
    e = p.exp(-_magnitude(x))
    return p.where(x < 0, e, 1) / (1 + e)


def softplus(x: Node) -> Node:
    return p.where(x < 0, 0, x) + p.log1p(p.exp(-_magnitude(x)))


def logaddexp(a: Node, b: Node) -> Node:
    gap = p.where(p.isinf(a) & p.equal(a, b), 0, _magnitude(a - b))
    return p.where(a < b, b, a) + p.log1p(p.exp(-gap))


def tan(x: Node) -> Node:
    """Take out whole right angles first, since ONNX Runtime's cosine of ``np.pi / 2`` is -0."""
    turns, rest = p.where(p.absolute(x) < 2**20, u.rint(x * (2 / math.pi)), 0), x
    for part in _RIGHT_ANGLE:
        rest = rest - turns * part
    sine, cosine = p.sin(rest), p.cos(rest)
    is_even = p.equal(turns, 2 * u.rint(turns / 2))
    return p.where(is_even, sine, -cosine) / p.where(is_even, cosine, sine)


@_odd
def arctan(x: Node) -> Node:
    """Correct the angle in float32 by the tangent of its error, which triples its digits."""
    x = p.minimum(x, 1e30)
    rough = p.cast(u.arctan(p.cast(x, np.float32)), x.dtype)
    sine, cosine = p.sin(rough), p.cos(rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def arcsin(x: Node) -> Node:
    return 2 * u.arctan(x / (1 + p.sqrt((1 - x) * (1 + x))))


def arccos(x: Node) -> Node:
    return 2 * u.arctan(p.sqrt((1 - x) / (1 + x)))


def _half_exp(x: Node) -> Node:
    """Return ``exp(x) / 2``, also where only the half is finite."""
    root = p.exp(x / 2)
    return root * (root / 2)


@_odd
def sinh(x: Node) -> Node:
    return p.where(x < 20, (p.expm1(x) - p.expm1(-x)) / 2, _half_exp(x))


def cosh(x: Node) -> Node:
    return _half_exp(x) + _half_exp(-x)


@_odd
def arcsinh(x: Node) -> Node:
    near = p.log1p(x + x * x / (1 + p.sqrt(1 + x * x)))
    return p.where(x < _LARGE, near, p.log(x) + math.log(2))


def arccosh(x: Node) -> Node:
    near = p.log1p((x - 1) + p.sqrt(x - 1) * p.sqrt(x + 1))
    return p.where(x < _LARGE, near, p.log(x) + math.log(2))


def arctanh(x: Node) -> Node:
    return (p.log1p(x) - p.log1p(-x)) / 2


@functools.cache
def _tail_coefficients(degree: int) -> list[float]:
    """Fit ``(1 + x) exp(x * x) erfc(x)``, in powers of ``(x - scale) / (x + scale)``."""
    end = _TAIL_END / (_TAIL_END + _TAIL_SCALE)
    shares = end * (1 + chebyshev.chebpts2(200)) / 2
    points = np.float32(_TAIL_SCALE * shares / (1 - shares)).astype(float)  # with exact squares
    values = [(1 + x) * math.exp(x * x) * math.erfc(x) for x in points]
    fit = Chebyshev.fit((points - _TAIL_SCALE) / (points + _TAIL_SCALE), values, degree)
    return list(map(float, fit.convert(kind=Polynomial).coef))


def erfc(x: Node) -> Node:
    a = p.minimum(_magnitude(x), _TAIL_END + 1)  # where the result is 0
    coefficients = _tail_coefficients(_TAIL_DEGREES[x.dtype.itemsize])
    scaled = _polynomial((a - _TAIL_SCALE) / (a + _TAIL_SCALE), coefficients)
    tail = p.exp(-a * a) * scaled / (1 + a)
    return p.where(x < 0, 2 - tail, tail)


@_odd
def erf(x: Node) -> Node:
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    near = x * _polynomial(x * x, series) * (2 / math.sqrt(math.pi))
    return p.where(x < 0.5, near, 1 - erfc(x))
