"""Reading NumPy's common arguments."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node, Shape
from ccvnn.trace.symbol import ArraySymbol, Symbol, lift, wrap


def array(x: Any) -> Any:
    """Return an array-like as ``np.asarray`` would: a Python number gets a dtype of its own."""
    symbol = lift(x)
    return wrap(symbol.node) if symbol.weak else symbol


def inexact(x: Any) -> Any:
    """Return an array-like as floats, which for integers and bools means float64."""
    x = array(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def at(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the key that indexes one axis, which is not negative."""
    return (*[slice(None)] * axis, index)


def positions(n: Any) -> Any:
    """Return ``np.arange(n)`` as a symbol, for a length that may be free."""
    return wrap(p.iota(n), dense=True)


def length_of(n: Any) -> Any:
    """Return an argument that counts elements, which may depend on a free axis."""
    return n if isinstance(n, Dim) else operator.index(n)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Return an `axis` argument as non-negative axes. None means all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def shape_of(shape: Any) -> Shape:
    """Return a `shape` argument as a tuple."""
    lengths = shape if isinstance(shape, list | tuple) or np.ndim(shape) else [shape]
    return tuple(map(length_of, lengths))


def exactly(result: Any, out: Any) -> Any:
    """As `deliver`, for the functions that do not broadcast into `out`."""
    if isinstance(out, Symbol) and out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    return deliver(result, out)


def in_single_precision(compute: Callable[..., Node], *operands: Node) -> Node:
    """Call `compute`, with float16 operands widened to float32 and the result narrowed again."""
    if all(x.dtype != np.float16 for x in operands):
        return compute(*operands)
    result = compute(*[p.cast(x, np.float32) if x.dtype == np.float16 else x for x in operands])
    return p.cast(result, np.float16) if result.dtype == np.float32 else result


def deliver(result: Node | Symbol, out: Any, casting: Any = "same_kind") -> Symbol:
    """Return a result as a new array, or written to `out` if there is one."""
    node = result if isinstance(result, Node) else result.node
    if out is None:
        return wrap(node)
    if not isinstance(out, ArraySymbol):
        raise TypeError(
            "a traced value cannot be written into a plain NumPy array. Write `y = y + x` for "
            "`y += x`, or `import ccvnn.numpy as np` so that np.zeros and its kin can be filled"
        )
    if not np.can_cast(node.dtype, out.dtype, casting):
        raise TypeError(f"cannot write a result of dtype {node.dtype} into one of {out.dtype}")
    out.assign(p.broadcast(p.cast(node, out.dtype), out.shape))
    return out
