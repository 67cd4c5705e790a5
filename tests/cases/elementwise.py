"""Ufuncs, scipy.special and the other element-wise functions."""

import numpy as np
from scipy import special as sp

import ccvnn
from tests.cases.table import INDICES, case, cases, deprecated, positive, real

GAPPY = np.array([1, np.nan, np.inf, 1, -np.inf, 1], np.float32)  # spoils what it multiplies


def masked_add(x, y):
    return np.add(x, y, out=x * x, where=y > 0)


def in_place(x, y):
    x = x * 1
    np.copyto(x, y * y, where=y > 0)
    x[0].fill(y[1])
    x.sort()
    return x


@ccvnn.custom_vjp
def scaled_sine(x, k):
    return k * np.sin(x)


scaled_sine.defvjp(
    lambda x, k: (scaled_sine(x, k), (x, k)),
    lambda saved, g: (g * saved[1] * np.cos(saved[0]), np.sum(g * np.sin(saved[0]))),
)

CASES = [
    *cases((np.expm1, np.exp2, np.arctan, np.sinh, np.cosh, np.arcsinh, np.fabs), real(19)),
    *cases((np.floor, np.ceil, np.trunc, np.rint, np.round, np.signbit), real(19)),
    case("fix", deprecated(getattr(np, "fix", np.trunc), np.trunc), real(19)),
    *cases((np.deg2rad, np.rad2deg, np.radians, np.degrees, np.conjugate, np.sinc), real(19)),
    *cases((np.modf, np.frexp, np.real, np.imag, np.copy), real(19)),
    *cases((np.log1p, np.log2, np.log10, np.cbrt, np.reciprocal, np.spacing), positive(19)),
    *cases((np.tan, np.arcsin, np.arccos, np.arctanh, sp.erfinv), real(19, low=-0.9, high=0.9)),
    case("arccosh", np.arccosh, real(19, low=1.1, high=9)),
    *cases((np.arctan2, np.hypot, np.logaddexp, np.logaddexp2, np.copysign), real(3, 1), real(9)),
    *cases((np.fmax, np.fmin, np.heaviside, np.nextafter, np.logical_xor), real(3, 1), real(9)),
    *cases((np.floor_divide, np.remainder, np.fmod, np.divmod), real(3, 1), positive(9)),
    case("float_power", np.float_power, positive(9), real(9)),
    case("ldexp", np.ldexp, real(2), INDICES),
    *cases((np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.gcd, np.lcm), INDICES, INDICES[::-1]),
    *cases((np.left_shift, np.right_shift), INDICES, abs(INDICES)),
    *cases((np.invert, np.bitwise_count), INDICES),
    case("integer power", lambda a: a ** abs(a), INDICES),
    *[
        case(f.__name__, lambda x, f=f: f(x * GAPPY), real(6))
        for f in (np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf)
    ],
    case("nan_to_num", lambda x: np.nan_to_num(x + (GAPPY - 1), posinf=x[0], neginf=3), real(6)),
    case("where=", masked_add, real(3, 4), real(4)),
    case("dtype=", lambda x: np.multiply(x, 3, dtype=float), real(4)),
    case("ufunc.outer", np.subtract.outer, real(3, 2), real(4)),
    case("clip", np.clip, real(40), real(40, high=0.5), real(40, low=-0.5)),
    case("clip on one side", lambda x: x.clip(min=0.5) * np.clip(x, None, 1), real(40)),
    case("clip of integers", lambda i: np.clip(i.astype(np.uint8), -4, 2), INDICES),
    case("round", lambda x: (x.round(2), np.around(x * 100, -1)), real(9)),
    case("select", lambda x, y: np.select([x > 1, x < y], [x * y, 2], y), real(3, 9), real(9)),
    *cases((np.isclose, np.allclose), real(9), real(9), atol=1),
    case("array_equal", lambda x: (np.array_equal(x, x), np.array_equal(x, -x)), real(9)),
    case("isin", np.isin, INDICES, np.array([1, 7, -1])),
    case("in place", in_place, real(3, 4), real(4)),
    case(
        "parts", lambda x: x.real.conj() * x.conjugate() + x.imag + x.nbytes / x.itemsize, real(3)
    ),
    case("astype", lambda x: np.astype(x, np.result_type(x, 1.0), copy=False), real(3)),
    case("full_like", lambda x: np.full_like(x, x[0]) + np.empty_like(x).size, real(3)),
    case("sizes", lambda x: x * (np.size(x) + np.ndim(x) + np.shape(x)[0]), real(3, 2)),
    case("kinds", lambda x: x * np.isrealobj(x) + np.iscomplexobj(x), real(3)),
    case("types", lambda x: x.astype(np.common_type(x)) * np.can_cast(x, float), real(3)),
    case("stop_gradient", lambda x: x * ccvnn.stop_gradient(np.floor(x)), real(9)),
    case("custom_vjp", scaled_sine, real(9), real()),
    *cases((sp.erf, sp.erfc, sp.erfcx, sp.ndtr, sp.log_ndtr, sp.expit, sp.log_expit), real(19)),
    *cases((sp.j0, sp.j1, sp.i0, sp.i1, sp.i0e, sp.i1e), real(19)),
    *cases((sp.y0, sp.y1, sp.k0, sp.k1, sp.k0e, sp.k1e), positive(19)),
    *cases((sp.gamma, sp.gammaln, sp.digamma), positive(19)),
    case("gammaln of negative numbers", sp.gammaln, real(9, low=-2.9, high=-2.1)),
    *cases((sp.logit, sp.ndtri), real(19, low=0.1, high=0.9)),
    *cases((sp.xlogy, sp.xlog1py, sp.betaln), positive(3, 1), positive(9)),
    *[
        case(f.__name__, lambda x, f=f: f(1.5, x), positive(9))
        for f in (sp.jv, sp.yv, sp.iv, sp.kv, sp.ive, sp.gammainc, sp.gammaincc, sp.zeta)
    ],
]
