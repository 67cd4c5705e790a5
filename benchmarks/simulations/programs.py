"""What a simulation is to the benchmark, and what it may ask of the library that runs it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class Library(NamedTuple):
    """All that ccvnn and JAX spell differently, so that a program is written once for both."""

    xp: Any
    scan: Callable
    cond: Callable
    while_loop: Callable
    vmap: Callable
    add_to: Callable  # (array, window, values): does `array[window] += values`, returns the array
    solve: Callable
    det: Callable


class Program(NamedTuple):
    """A simulation in float64. Its gradient is that of `loss`, by its first argument.

    `function` takes a `Library`, then the arrays that `arguments(*size)` makes. `sizes` are those
    of its rows, in pairs of a main size and an odd one, and `small` is a size for quick checks.
    """

    title: str
    function: Callable
    arguments: Callable[..., tuple[np.ndarray, ...]]
    sizes: list[tuple[int, ...]]
    small: tuple[int, ...]
    size_format: str = "{:,} steps"

    def label(self, size, gradient):
        what = f"{self.title} and its gradient" if gradient else self.title
        return f"{what}, {self.size_format.format(*size)}"

    def loss(self, lib, *args):
        """Return the result if it is one number, or else the sum of its squares."""
        result = self.function(lib, *args)
        return lib.xp.sum(result**2) if result.ndim else result

    def in_ccvnn(self, gradient=False):
        """Return the compiled function, or one that gives the loss and its gradient."""
        import ccvnn

        if gradient:
            return ccvnn.value_and_grad(partial(self.loss, ccvnn_library()))
        return ccvnn.jit(partial(self.function, ccvnn_library()))


def _add_in_place(array, window, values):
    array[window] += values
    return array


def ccvnn_library():
    import ccvnn

    control = ccvnn.scan, ccvnn.cond, ccvnn.while_loop, ccvnn.vmap
    return Library(np, *control, _add_in_place, np.linalg.solve, np.linalg.det)
