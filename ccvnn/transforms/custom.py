"""Ways to say what a derivative is."""

from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.trace import Symbol, begin_operation, lift, wrap
from ccvnn.trace.tree import map_leaves


def stop_gradient(x: Any) -> Any:
    """Return an array, or a nested container of them, through which no derivative passes.

    Examples
    --------
    >>> import ccvnn
    >>> ccvnn.grad(lambda x: x * ccvnn.stop_gradient(x))(3.0)
    array(3.)
    """

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Symbol) and np.asarray(leaf).dtype.kind != "O":
            return leaf
        begin_operation()
        symbol = lift(leaf)
        return wrap(p.stop_gradient(symbol.node), weak=symbol.weak)

    return map_leaves(stopped, x)
