"""What the solvers share."""

from typing import Any

import numpy as np

from ccvnn.extras import need
from ccvnn.trace import Symbol, active_trace, lift


def scipy_optimize(caller: str) -> Any:
    """Return `scipy.optimize`, which is an optional dependency and runs outside any trace."""
    if active_trace.get():
        raise TypeError(f"{caller} runs SciPy, so it cannot be called inside a traced function")
    return need("scipy.optimize", "scipy")


def as_vector(x: Any) -> Any:
    """Return a list or tuple of numbers as an array, which SciPy takes it for, and else `x`."""
    if not isinstance(x, list | tuple) or hasattr(x, "_fields"):
        return x
    if not all(isinstance(item, int | float) or getattr(item, "shape", None) == () for item in x):
        return x
    return lift(x) if any(isinstance(item, Symbol) for item in x) else np.array(x)
