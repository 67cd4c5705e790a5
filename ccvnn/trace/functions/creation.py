"""New arrays that are like others, copies and conversions."""

from typing import Any

import numpy as np

from ccvnn.trace.functions.shapes import broadcast_to
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import ArraySymbol, Symbol, lift, node_of, wrap


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Symbol:
    a = lift(a)
    value = wrap(node_of(fill_value, a.dtype if dtype is None else dtype))
    return wrap(broadcast_to(value, a.shape if shape is None else shape).node)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Symbol:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Symbol:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Symbol:
    result = wrap(node_of(a))
    if isinstance(result, ArraySymbol):
        result.dense |= order == "C"
    return result


@implements(method="copy")
def copy_method(a: Symbol, order: str = "C") -> Symbol:
    return copy(a, order)


@implements(np.astype, method="astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Symbol:
    x = lift(x)
    if not copy and x.dtype == dtype and not x.weak:
        return x
    return wrap(node_of(wrap(x.node), dtype))
