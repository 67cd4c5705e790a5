"""What the solvers share."""

from typing import Any

import numpy as np

from ccvnn.extras import need
from ccvnn.trace import active_trace, lift


def scipy_optimize(caller: str) -> Any:
    """Return `scipy.optimize`, which is an optional dependency and runs outside any trace."""
    if active_trace.get():
        raise TypeError(f"{caller} runs SciPy, so it cannot be called inside a traced function")
    return need("scipy.optimize", "scipy")


def as_vector(x: Any) -> Any:
    """Return a list of numbers, or even rows of them, as the array that SciPy takes it for."""
    if not isinstance(x, list | tuple) or _shape_of_numbers(x) is None:
        return x
    return lift(x) if active_trace.get() else np.array(x)


def _shape_of_numbers(x: Any) -> tuple[int, ...] | None:
    if isinstance(x, int | float) or getattr(x, "shape", None) == ():
        return ()
    if type(x) not in (list, tuple):
        return None
    shape, *others = set(map(_shape_of_numbers, x)) or [()]
    return None if shape is None or others else (len(x), *shape)
