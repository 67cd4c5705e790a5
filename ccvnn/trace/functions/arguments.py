"""Reading NumPy's common arguments."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node, Shape
from ccvnn.trace.symbol import ArraySymbol, Symbol, wrap


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Return an `axis` argument as non-negative axes. None means all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def shape_of(shape: Any) -> Shape:
    """Return a `shape` argument as a tuple."""
    lengths = shape if isinstance(shape, list | tuple) or np.ndim(shape) else [shape]
    return tuple(n if isinstance(n, Dim) else operator.index(n) for n in lengths)  # type: ignore[misc]


def in_single_precision(compute: Callable[..., Node], *operands: Node) -> Node:
    """Call `compute`, with float16 operands widened to float32 and the result narrowed again."""
    if all(x.dtype != np.float16 for x in operands):
        return compute(*operands)
    result = compute(*[p.cast(x, np.float32) if x.dtype == np.float16 else x for x in operands])
    return p.cast(result, np.float16) if result.dtype == np.float32 else result


def deliver(node: Node, out: Any) -> Symbol:
    """Return a result as a new array, or written to `out` if there is one."""
    if out is None:
        return wrap(node)
    if not isinstance(out, ArraySymbol):
        raise TypeError(
            "a traced value cannot be written into a plain NumPy array. Write `y = y + x` for "
            "`y += x`, or `import ccvnn.numpy as np` so that np.zeros and its kin can be filled"
        )
    if not np.can_cast(node.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot write a result of dtype {node.dtype} into one of {out.dtype}")
    out.assign(p.broadcast(p.cast(node, out.dtype), out.shape))
    return out
