"""The ufuncs of `scipy.special`. SciPy is imported only once one of its loops must be borrowed.

Each function maps the result and the inputs to the partial derivatives.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any

from ccvnn.graph import Node
from ccvnn.primitives.arithmetic import equal, exp, log, sigmoid, slope_of_abs, square
from ccvnn.primitives.elementwise import Elementwise, Partials, Slope, where
from ccvnn.primitives.ufuncs import log1p

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TAU = math.sqrt(math.tau)
_BY_ORDER = Slope("scipy.special has no derivative by a function's order, which must be constant")


class Special(Elementwise):
    """An op whose reference is SciPy's ufunc of the same name."""

    def __init__(self, partials: Partials, cost: float = 200) -> None:
        super().__init__(partials.__name__, NotImplemented, partials, cost=cost)
        del self.reference

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name != "reference":
            raise AttributeError(name)
        if self is zeta:  # the public zeta is a Python function around this ufunc
            return importlib.import_module("scipy.special._ufuncs")._zeta
        return getattr(importlib.import_module("scipy.special"), self.name)


@Special
def erf(out: Node, x: Node) -> Any:
    return (_ERF_SLOPE * exp(-square(x)),)


@Special
def erfc(out: Node, x: Node) -> Any:
    return (-_ERF_SLOPE * exp(-square(x)),)


@Special
def erfcx(out: Node, x: Node) -> Any:
    return (2 * x * out - _ERF_SLOPE,)


@Special
def erfinv(out: Node, x: Node) -> Any:
    return (exp(square(out)) / _ERF_SLOPE,)


@Special
def ndtr(out: Node, x: Node) -> Any:
    return (exp(-0.5 * square(x)) * (1 / _ROOT_TAU),)


@Special
def log_ndtr(out: Node, x: Node) -> Any:
    # The density over the tail, in a form whose parts do not underflow on the left.
    left = _ERF_SLOPE / math.sqrt(2) / erfcx(x * -math.sqrt(0.5))
    return (where(x < 0, left, exp(-0.5 * square(x) - out) / _ROOT_TAU),)


@Special
def ndtri(out: Node, x: Node) -> Any:
    return (_ROOT_TAU * exp(0.5 * square(out)),)


@Special
def logit(out: Node, x: Node) -> Any:
    return (Slope(over=x * (1 - x)),)


@Special
def log_expit(out: Node, x: Node) -> Any:
    return (sigmoid(-x),)


@Special
def xlogy(out: Node, x: Node, y: Node) -> Any:
    return log(y), Slope(x, over=y, only=~(equal(x, 0) & equal(y, 0)))


@Special
def xlog1py(out: Node, x: Node, y: Node) -> Any:
    return log1p(y), Slope(x, over=1 + y, only=~(equal(x, 0) & equal(y, -1)))


@Special
def gamma(out: Node, x: Node) -> Any:
    return (out * psi(x),)


@Special
def gammaln(out: Node, x: Node) -> Any:
    return (psi(x),)


@Special
def psi(out: Node, x: Node) -> Any:
    return (zeta(2, x),)


@Special
def zeta(out: Node, s: Node, x: Node) -> Any:
    return _BY_ORDER, -s * zeta(s + 1, x)


@Special
def betaln(out: Node, a: Node, b: Node) -> Any:
    return psi(a) - psi(a + b), psi(b) - psi(a + b)


def _gamma_density(a: Node, x: Node) -> Node:
    return exp(xlogy(a - 1, x) - x - gammaln(a))


@Special
def gammainc(out: Node, a: Node, x: Node) -> Any:
    return _BY_ORDER, _gamma_density(a, x)


@Special
def gammaincc(out: Node, a: Node, x: Node) -> Any:
    return _BY_ORDER, -_gamma_density(a, x)


# The Bessel functions' slopes go by neighbouring orders, since forms with 1 / x fail at 0.


@Special
def jv(out: Node, n: Node, x: Node) -> Any:
    return _BY_ORDER, 0.5 * (jv(n - 1, x) - jv(n + 1, x))


@Special
def yv(out: Node, n: Node, x: Node) -> Any:
    return _BY_ORDER, 0.5 * (yv(n - 1, x) - yv(n + 1, x))


@Special
def iv(out: Node, n: Node, x: Node) -> Any:
    return _BY_ORDER, 0.5 * (iv(n - 1, x) + iv(n + 1, x))


@Special
def kv(out: Node, n: Node, x: Node) -> Any:
    return _BY_ORDER, -0.5 * (kv(n - 1, x) + kv(n + 1, x))


@Special
def ive(out: Node, n: Node, x: Node) -> Any:
    return _BY_ORDER, 0.5 * (ive(n - 1, x) + ive(n + 1, x)) - slope_of_abs(x) * out


@Special
def j0(out: Node, x: Node) -> Any:
    return (-j1(x),)


@Special
def j1(out: Node, x: Node) -> Any:
    return (0.5 * (j0(x) - jv(2, x)),)


@Special
def y0(out: Node, x: Node) -> Any:
    return (-y1(x),)


@Special
def y1(out: Node, x: Node) -> Any:
    return (0.5 * (y0(x) - yv(2, x)),)


@Special
def i0(out: Node, x: Node) -> Any:
    return (i1(x),)


@Special
def i1(out: Node, x: Node) -> Any:
    return (0.5 * (i0(x) + iv(2, x)),)


@Special
def k0(out: Node, x: Node) -> Any:
    return (-k1(x),)


@Special
def k1(out: Node, x: Node) -> Any:
    return (-k0(x) - out / x,)


@Special
def i0e(out: Node, x: Node) -> Any:
    return (i1e(x) - slope_of_abs(x) * out,)


@Special
def i1e(out: Node, x: Node) -> Any:
    return (0.5 * (i0e(x) + ive(2, x)) - slope_of_abs(x) * out,)


@Special
def k0e(out: Node, x: Node) -> Any:
    return (out - k1e(x),)


@Special
def k1e(out: Node, x: Node) -> Any:
    return (out - k0e(x) - out / x,)
