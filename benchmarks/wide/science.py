"""The tests' ten scientific functions and their gradients, beside NumPy and JAX, in float64."""

from functools import partial

import numpy as np

from benchmarks.formulas import jax_job
from benchmarks.harness import Job, Row
from tests import science


def _large():
    """Return larger arguments than the tests'. Loops that are unrolled grow the least."""
    rng, small = np.random.default_rng(0), science.examples()
    lattice = 6 / 7 * np.indices((7, 7, 7)).reshape(3, -1).T
    nodes = np.indices((15, 2)).reshape(2, -1).T.astype(float)
    bars = np.array([(i, j) for j in range(2, 30) for i in (j - 2, j - 1)])
    mixture, book = small[science.gaussian_mixture][0], small[science.option_book][:2]
    return {
        science.lennard_jones: (lattice + rng.normal(0, 0.02, lattice.shape),),
        science.gaussian_process: (
            np.array([0.1, 0.2, -1]),
            rng.normal(size=(301, 2)),
            rng.normal(size=301),
        ),
        science.kalman_filter: (np.array([0.5, 0.2]), rng.normal(size=(51, 1)).cumsum(0)),
        science.heat_equation: (rng.uniform(0.1, 0.2, (301, 307)), *rng.random((2, 301, 307))),
        science.gaussian_mixture: (mixture, rng.normal(size=(50_021, 2))),
        science.epidemic: (np.array([0.9, 0.3]), rng.poisson(5, 41)),
        science.option_book: (*book, rng.uniform(80, 120, 100_003), rng.uniform(0.1, 2, 100_003)),
        science.quantum_well: (*small[science.quantum_well], 201),
        science.truss: (rng.uniform(1, 2, len(bars)), nodes, bars, -np.eye(60)[59]),
        science.radial_velocity: (
            small[science.radial_velocity][0],
            *rng.uniform(0, 99, (2, 20_011)),
        ),
    }


def _split(function, args):
    """Bind the arguments that are sizes."""
    sizes = [x for x in args if isinstance(x, int)]
    return (lambda *xs: function(*xs, *sizes)), args[: len(args) - len(sizes)]


def _with_ccvnn(function, gradient, args):
    import ccvnn

    function, args = _split(function, args)
    return Job(partial((ccvnn.value_and_grad if gradient else ccvnn.jit)(function), *args))


def _with_jax(function, gradient, args):
    import jax

    from benchmarks.wide import science_in_jax

    function, args = _split(getattr(science_in_jax, function.__name__), args)
    return jax_job(jax.value_and_grad(function) if gradient else function, args)


def _row(function, size, examples, gradient):
    peers = {} if gradient else {"NumPy": lambda args: Job(partial(function, *args))}
    peers["JAX"] = partial(_with_jax, function, gradient)
    ours = {"grad" if gradient else "jit": partial(_with_ccvnn, function, gradient)}
    name = f"Science: {function.__name__}{' and its gradient' * gradient}, {size}"
    return Row(name, 1, lambda: examples()[function], ours, peers)


ROWS = [
    _row(function, size, examples, gradient)
    for function in science.examples()
    for size, examples in (("small", science.examples), ("large", _large))
    for gradient in (False, True)
]
