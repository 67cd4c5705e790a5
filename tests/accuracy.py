"""The error of our own maths, in units in the last place.

``python -m tests.accuracy`` prints the worst errors on many more samples than the tests take.
"""

import mpmath
import numpy as np
from scipy import special

import ccvnn
from ccvnn import ops


def _extended(function):
    return lambda *xs: function(*[x.astype(np.longdouble) for x in xs])


def _by_mpmath(function, quick):
    """SciPy in float64 is exact enough for float32."""

    def exact(x):
        if x.dtype == np.float32:
            return quick(x.astype(float))
        with mpmath.workprec(90):
            values = [function(mpmath.mpf(v)) for v in np.clip(x, -50, 50).tolist()]
            return np.array([np.longdouble(mpmath.nstr(v, 25)) for v in values])

    return exact


# Ours, the reference, and a range where the function is of most interest.
FUNCTIONS = {
    "exp": (ops.exp, _extended(np.exp), 800),
    "expm1": (ccvnn.jit(np.expm1), _extended(np.expm1), 800),
    "log": (ops.log, _extended(np.log), 2),
    "log1p": (ccvnn.jit(np.log1p), _extended(np.log1p), 2),
    "sin": (ops.sin, _extended(np.sin), 1e6),
    "cos": (ops.cos, _extended(np.cos), 1e6),
    "tanh": (ccvnn.jit(np.tanh), _extended(np.tanh), 20),
    "sigmoid": (ops.sigmoid, _extended(lambda x: 1 / (1 + np.exp(-x))), 800),
    "softplus": (ops.softplus, _extended(lambda x: np.logaddexp(0, x)), 800),
    "power": (ops.power, _extended(np.power), 2),
    "hypot": (ccvnn.jit(np.hypot), _extended(np.hypot), 100),
    "erf": (ccvnn.jit(special.erf), _by_mpmath(mpmath.erf, special.erf), 6),
    "erfc": (ccvnn.jit(special.erfc), _by_mpmath(mpmath.erfc, special.erfc), 28),
    "ndtr": (ccvnn.jit(special.ndtr), _by_mpmath(mpmath.ncdf, special.ndtr), 39),
}


def samples(name, dtype, count, rng):
    """Return arguments over all exponents, and more of them where the function is hardest."""
    size, span = np.dtype(dtype).itemsize, FUNCTIONS[name][2]
    anywhere = np.frombuffer(rng.bytes(count * size), dtype)
    parts = [anywhere[np.isfinite(anywhere)], rng.uniform(-2, 2, count)]
    parts.append(rng.uniform(-span, span, count) * rng.choice([1, 1 / 8, 1 / 64], count))
    if name in ("sin", "cos"):
        parts.append(np.pi / np.longdouble(2) * rng.integers(1, 2 ** rng.integers(2, 20, count)))
    x = np.concatenate([part.astype(dtype) for part in parts])
    if name == "hypot":
        return x, (x * 2 ** rng.normal(0, 5, len(x))).astype(dtype)
    if name != "power":
        return (x,)
    # Exponents that bring the results anywhere in range.
    largest = float(np.log(np.finfo(dtype).max))
    y = (rng.uniform(-1.1, 1.1, len(x)) * largest / np.log(np.abs(x))).astype(dtype)
    return x, np.where(x < 0, np.round(y), y)


def worst_error(name, dtype, count, seed=0):
    ours, reference, _ = FUNCTIONS[name]
    if name in ("erf", "erfc", "ndtr") and dtype == "float64":
        count //= 40
    with np.errstate(all="ignore"):
        args = samples(name, dtype, count, np.random.default_rng(seed))
        actual, exact = ours(*args), reference(*args)
        rounded = exact.astype(dtype)
        same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
        unit = np.spacing(np.minimum(np.abs(rounded), np.nextafter(np.finfo(dtype).max, 0)))
        errors = np.where(same & ~np.isfinite(rounded), 0, np.abs(actual - exact) / unit)
    return float(np.max(errors))


if __name__ == "__main__":
    for name in FUNCTIONS:
        errors = [worst_error(name, dtype, 1_000_000) for dtype in ("float32", "float64")]
        print(f"| `{name}` | {errors[0]:.2f} | {errors[1]:.2f} |", flush=True)
