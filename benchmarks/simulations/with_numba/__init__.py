"""The programs as explicit loops for Numba, each under the name of the function that it matches."""

from functools import cache, partial

import numba

from benchmarks.simulations.with_numba import loops, stencils


def prepare(program, gradient, args, parallel=False, fastmath=False):
    """Return a function that runs the program. Only the stencils have gradients."""
    jit = cache(partial(numba.njit, parallel=parallel, fastmath=fastmath, error_model="numpy"))
    name = program.function.__name__
    if hasattr(stencils, name):
        return partial(getattr(stencils, f"{name}_gradient" if gradient else name), jit, *args)
    return partial(jit(getattr(loops, name)), *args)
