"""The rest of NumPy's real ufuncs. Each runs NumPy's own loop unless a kernel has its name.

Each function maps the result and the inputs to the partial derivatives.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core import umath

from ccvnn.graph import Node, Spec
from ccvnn.primitives.arithmetic import equal, exp, shares, sigmoid, slope_of_abs, sqrt, square
from ccvnn.primitives.base import broadcast_shapes
from ccvnn.primitives.elementwise import BOOL, Elementwise, Slope, cast, elementwise, where
from ccvnn.primitives.leaves import constant

isnan = Elementwise("isnan", np.isnan, dtype=BOOL)
isinf = Elementwise("isinf", np.isinf, dtype=BOOL)
isfinite = Elementwise("isfinite", np.isfinite, dtype=BOOL)
signbit = Elementwise("signbit", np.signbit, dtype=BOOL)
logical_xor = Elementwise("logical_xor", np.logical_xor, dtype=BOOL, commutative=True)

bitwise_and = Elementwise("bitwise_and", np.bitwise_and, commutative=True)
bitwise_or = Elementwise("bitwise_or", np.bitwise_or, commutative=True)
bitwise_xor = Elementwise("bitwise_xor", np.bitwise_xor, commutative=True)
bitwise_count = Elementwise("bitwise_count", np.bitwise_count, dtype=np.dtype(np.uint8))
invert = Elementwise("invert", np.invert)
left_shift = Elementwise("left_shift", np.left_shift)
right_shift = Elementwise("right_shift", np.right_shift)
gcd = Elementwise("gcd", np.gcd, cost=200)
lcm = Elementwise("lcm", np.lcm, cost=200)

# Steps have no slope.
floor = Elementwise("floor", np.floor, cost=2)
ceil = Elementwise("ceil", np.ceil, cost=2)
trunc = Elementwise("trunc", np.trunc, cost=2)
rint = Elementwise("rint", np.rint, cost=2)
floor_divide = Elementwise("floor_divide", np.floor_divide, cost=100)
spacing = Elementwise("spacing", np.spacing, cost=40)


@elementwise(np.log1p, cost=20)
def log1p(out: Node, x: Node) -> Any:
    return (Slope(over=1 + x),)


@elementwise(np.expm1, cost=10)
def expm1(out: Node, x: Node) -> Any:
    return (exp(x),)  # out + 1 would cancel to 0 for very negative x


@elementwise(np.exp2, cost=20)
def exp2(out: Node, x: Node) -> Any:
    return (out * math.log(2),)


@elementwise(np.log2, cost=20)
def log2(out: Node, x: Node) -> Any:
    return (Slope(1 / math.log(2), over=x),)


@elementwise(np.log10, cost=20)
def log10(out: Node, x: Node) -> Any:
    return (Slope(1 / math.log(10), over=x),)


@elementwise(np.logaddexp, cost=35)
def logaddexp(out: Node, a: Node, b: Node) -> Any:
    return _weights(a, b, 1)


@elementwise(np.logaddexp2, cost=150)
def logaddexp2(out: Node, a: Node, b: Node) -> Any:
    return _weights(a, b, math.log(2))


def _weights(a: Node, b: Node, scale: float) -> tuple[Node, Node]:
    """Return each term's share of a sum of two exponentials. Equal infinities share equally."""
    gap = where(equal(a, b) & isinf(a), 0, a - b) * scale
    gap = cast(gap, np.promote_types(gap.dtype, np.float32))  # sigmoid has no float16 kernel
    return cast(sigmoid(gap), a.dtype), cast(sigmoid(-gap), a.dtype)


@elementwise(np.cbrt, cost=30)
def cbrt(out: Node, x: Node) -> Any:
    return (Slope(over=3 * square(out)),)


@elementwise(np.sqrt, computed_as=sqrt, cost=5)
def magnitude(out: Node, squares: Node) -> Any:
    """The root of a sum of squares. At its corner the slope is 0, and higher ones are NaN."""
    return (where(equal(out, 0), sqrt(squares), 0.5 / out),)  # a 0 whose own slope is infinite


@elementwise(np.hypot, cost=12)
def hypot(out: Node, a: Node, b: Node) -> Any:
    return [where(equal(out, 0), 0, x / out) for x in (a, b)]  # transforms/norms.py guards the 0


@elementwise(np.tan, cost=30)
def tan(out: Node, x: Node) -> Any:
    return (1 + square(out),)


@elementwise(np.arcsin, cost=30)
def arcsin(out: Node, x: Node) -> Any:
    return (Slope(over=sqrt((1 - x) * (1 + x))),)


@elementwise(np.arccos, cost=30)
def arccos(out: Node, x: Node) -> Any:
    return (Slope(-1, over=sqrt((1 - x) * (1 + x))),)


@elementwise(np.arctan, cost=30)
def arctan(out: Node, x: Node) -> Any:
    return (Slope(over=1 + square(x)),)


@elementwise(np.arctan2, cost=40)
def arctan2(out: Node, y: Node, x: Node) -> Any:
    radius = hypot(x, y)
    return Slope(x / radius, over=radius), Slope(-y / radius, over=radius)


@elementwise(np.sinh, cost=30)
def sinh(out: Node, x: Node) -> Any:
    return (cosh(x),)


@elementwise(np.cosh, cost=30)
def cosh(out: Node, x: Node) -> Any:
    return (sinh(x),)


@elementwise(np.arcsinh, cost=40)
def arcsinh(out: Node, x: Node) -> Any:
    return (Slope(over=hypot(x, 1)),)


@elementwise(np.arccosh, cost=40)
def arccosh(out: Node, x: Node) -> Any:
    return (Slope(over=sqrt(x - 1) * sqrt(x + 1)),)


@elementwise(np.arctanh, cost=40)
def arctanh(out: Node, x: Node) -> Any:
    return (Slope(over=(1 - x) * (1 + x)),)


@elementwise(np.deg2rad, cost=10)
def deg2rad(out: Node, x: Node) -> Any:
    return (math.pi / 180,)


@elementwise(np.rad2deg, cost=10)
def rad2deg(out: Node, x: Node) -> Any:
    return (180 / math.pi,)


@elementwise(np.remainder, cost=100)
def remainder(out: Node, a: Node, b: Node) -> Any:
    return 1, -floor_divide(a, b)


@elementwise(np.fmod, cost=100)
def fmod(out: Node, a: Node, b: Node) -> Any:
    return 1, rint((out - a) / b)


@elementwise(np.copysign, cost=4)
def copysign(out: Node, a: Node, b: Node) -> Any:
    return slope_of_abs(a) * copysign(1, b), None


@elementwise(np.heaviside, cost=10)
def heaviside(out: Node, x: Node, middle: Node) -> Any:
    return None, Slope(only=equal(x, 0))


@elementwise(np.nextafter, cost=40)
def nextafter(out: Node, x: Node, towards: Node) -> Any:
    return 1, None


@elementwise(np.fmax, cost=2)
def fmax(out: Node, a: Node, b: Node) -> Any:
    of_a, of_b = shares(a, b, of_larger=True)
    return Slope(of_a, only=equal(a, out)), Slope(of_b, only=equal(b, out))


@elementwise(np.fmin, cost=2)
def fmin(out: Node, a: Node, b: Node) -> Any:
    of_a, of_b = shares(a, b, of_larger=False)
    return Slope(of_a, only=equal(a, out)), Slope(of_b, only=equal(b, out))


@elementwise(umath.clip, cost=2)  # type: ignore[attr-defined]
def clip(out: Node, x: Node, low: Node, high: Node) -> Any:
    inside = (low <= x) & (x <= high)
    capped = (x > high) | (low > high)
    return Slope(only=inside), Slope(only=(x < low) & ~capped), Slope(only=capped)


class Ldexp(Elementwise):
    """Multiply floats by 2 to an integer power."""

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(broadcast_shapes(*[x.shape for x in inputs]), inputs[0].dtype)


ldexp: Ldexp = Ldexp(
    "ldexp", np.ldexp, lambda out, x, n: (ldexp(constant(1, x.dtype), n), None), cost=40
)
