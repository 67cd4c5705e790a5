"""Sums, means and extremes."""

import math
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import axes_of, deliver, in_single_precision
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import Symbol, lift, node_of


def total_dtype(x: Symbol, dtype: Any) -> Any:
    """Return the dtype of a sum: NumPy widens small integers and bools."""
    widened = {"b": np.int64, "i": np.int64, "u": np.uint64}
    return widened.get(x.dtype.kind, x.dtype) if dtype is None else dtype


@implements(np.sum, method="sum")
def sum_(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Symbol:
    a = lift(a)

    def total(x: Node) -> Node:
        return p.reduce_sum(x, axes_of(axis, x.ndim), keepdims=keepdims)

    return deliver(in_single_precision(total, node_of(a, total_dtype(a, dtype))), out)


@implements(np.mean, method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Symbol:
    a = lift(a)
    axes = axes_of(axis, a.ndim)
    if dtype is None:
        dtype = a.dtype if a.dtype.kind == "f" else np.float64
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"numpy.mean cannot be traced with dtype {np.dtype(dtype)}")

    def average(x: Node) -> Node:
        count = p.size(math.prod(x.shape[i] for i in axes), x.dtype)
        return p.reduce_sum(x, axes, keepdims=keepdims) / count

    return deliver(in_single_precision(average, node_of(a, dtype)), out)


def _extreme(op: p.Reduction, a: Any, axis: Any, out: Any, keepdims: bool) -> Symbol:
    x = node_of(a)
    axes = axes_of(axis, x.ndim)
    if any(x.shape[i] == 0 for i in axes):
        raise ValueError(f"numpy.{op.name} of {x.spec} has no elements to choose from")
    return deliver(in_single_precision(lambda x: op(x, axes, keepdims=keepdims), x), out)


@implements(np.max, np.amax, method="max")
def max_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Symbol:
    return _extreme(p.reduce_max, a, axis, out, keepdims)


@implements(np.min, np.amin, method="min")
def min_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Symbol:
    return _extreme(p.reduce_min, a, axis, out, keepdims)
