"""The checks that every traceable function goes through."""

import numpy as np

import ccvnn
from ccvnn.trace.tree import flatten

TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-12}


def assert_same(actual, expected, slack=1):
    """Same shapes and dtypes; same values, to rounding for floats."""
    actual, expected = flatten(actual)[0], flatten(expected)[0]
    for a, e in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype.newbyteorder("="))
        if e.dtype.kind == "f":
            tolerance = slack * TOLERANCES[e.itemsize]
            scale = float(np.max(np.abs(e), where=np.isfinite(e), initial=0))
            np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(a, e)


def check_values(function, *args, slack=1):
    """The compiled function agrees with NumPy."""
    with np.errstate(all="ignore"):
        expected = function(*args)
    assert_same(ccvnn.jit(function)(*args), expected, slack)


def check_batched(function, examples):
    """vmap agrees with a loop: over every argument at once, and over each alone."""
    count = len(examples[0])
    for mapped in {tuple(range(count)), *[(i,) for i in range(count)]}:
        rows = [
            [(row if i in mapped else examples[0])[i] for i in range(count)] for row in examples
        ]
        with np.errstate(all="ignore"):
            results = [flatten(function(*row))[0] for row in rows]
        stacks = [
            np.stack(x, -1) if i in mapped else x[0] for i, x in enumerate(zip(*rows, strict=True))
        ]
        in_axes = tuple(-1 if i in mapped else None for i in range(count))
        expected = [np.stack(each) for each in zip(*results, strict=True)]
        assert_same(ccvnn.vmap(function, in_axes)(*stacks), expected)


def _floats(tree):
    return [x for x in flatten(tree)[0] if getattr(x, "dtype", np.dtype(int)).kind == "f"]


def _dot(xs, ys):
    return sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))


def check_derivatives(function, *args, order=2, step=1e-6, tolerance=1e-5):
    """Both modes agree with central differences in a random direction, and so do their own."""
    rng = np.random.default_rng(order)
    chosen = [i for i, x in enumerate(args) if np.asarray(x).dtype == np.float64]
    primals = tuple(args[i] for i in chosen)

    def f(*primals):
        replaced = dict(zip(chosen, primals, strict=True))
        return _floats(function(*[replaced.get(i, x) for i, x in enumerate(args)]))

    def moved(distance):
        return f(*[x + distance * d for x, d in zip(primals, direction, strict=True)])

    direction = tuple(rng.standard_normal(np.shape(x)) for x in primals)
    expected = [(a - b) / (2 * step) for a, b in zip(moved(step), moved(-step), strict=True)]
    weights = [rng.standard_normal(np.shape(x)) for x in expected]
    if not primals or not expected:
        return
    forward = ccvnn.jit(lambda *primals: ccvnn.jvp(f, primals, direction)[1])
    reverse = ccvnn.jit(lambda *primals: ccvnn.vjp(f, *primals)[1](weights))
    for actual, each in zip(forward(*primals), expected, strict=True):
        scale = 1 + np.max(np.abs(each), initial=0)
        np.testing.assert_allclose(actual, each, rtol=tolerance, atol=tolerance * scale)
    scale = 1 + _dot(map(np.abs, weights), map(np.abs, expected))
    np.testing.assert_allclose(
        _dot(reverse(*primals), direction), _dot(weights, expected), atol=tolerance * scale
    )
    if order > 1:
        for derivative in (forward, reverse):
            check_derivatives(derivative, *primals, order=order - 1, step=step, tolerance=tolerance)
