"""Turning numbers, arrays and lists into symbols and nodes, with NumPy's dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ccvnn import primitives as p
from ccvnn.foreign import to_numpy
from ccvnn.graph import Dim, Node, Shape, Spec
from ccvnn.trace.context import active_trace, begin_operation
from ccvnn.trace.copies import SHARED_BYTES, shared_bytes
from ccvnn.trace.labelled import Labelled
from ccvnn.trace.symbol.classes import Symbol, argument, is_weak, wrap

_WEAK_TYPES = {"b": bool, "i": int, "f": float}


def kind_of(x: Any) -> str:
    """Return the kind of a value's dtype, such as "f"."""
    return np.dtype(type_of(x)).kind


def type_of(x: Any) -> Any:
    """Return what promotion goes by: `int` or `float` for a Python number, otherwise a dtype."""
    if not is_weak(x):
        return lift(x).dtype
    kind = _WEAK_TYPES[x.dtype.kind] if isinstance(x, Symbol) else type(x)
    return np.dtype(bool) if kind is bool else float if kind is float else int


def result_type(*values: Any) -> np.dtype[Any]:
    """Return the dtype that NumPy promotes these values to."""
    types = [type_of(x) for x in values]
    return np.result_type(*[t if isinstance(t, np.dtype) else t() for t in types])


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return a dtype in native byte order, if it is one that we compute with."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        what = "complex numbers" if dtype.kind == "c" else "arrays"
        raise TypeError(f"{what} of dtype {dtype} cannot be traced: use floats, integers or bools")
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def as_array(x: Any) -> np.ndarray[Any, Any]:
    """Return a plain array with the meaning of `x`."""
    if type(x).__name__ in ("MaskedArray", "matrix") or hasattr(x, "unit") or hasattr(x, "units"):
        raise TypeError(
            f"a {type(x).__name__} has rules of its own, which a trace would lose. "
            "Convert it to a plain array first"
        )
    array = to_numpy(x)
    return array if array.dtype == object else array.astype(checked_dtype(array.dtype), copy=False)


def lift(x: Any) -> Symbol:
    """Return any array-like, which may hold symbols, as a symbol."""
    if isinstance(x, Symbol):
        return x
    if type(x) is Labelled:
        return lift(x.values)
    if isinstance(x, Dim):
        return wrap(p.size(x, np.int64), weak=True)
    if isinstance(x, list | tuple) and _holds_symbols(x):
        items = [lift(item) for item in x]
        return _stacked(items, (len(items), *items[0].shape))
    array = as_array(x)
    if array.dtype != object:
        return argument(_constant(array), weak=is_weak(x))
    if not _holds_symbols(list(array.flat)):
        raise TypeError(f"expected numbers or an array of them, not {x!r:.80}")
    return _stacked([lift(item) for item in array.flat], array.shape)


def node_of(x: Any, dtype: DTypeLike | None = None) -> Node:
    """Return the node for an array-like, converted to `dtype` if one is given."""
    if dtype is None:
        return lift(x).node
    dtype = checked_dtype(dtype)
    if type(x) in (int, float):
        with np.errstate(over="ignore"):
            return p.constant(x, dtype)
    symbol = lift(x)
    node = symbol.node
    if symbol.weak and node.dtype.kind == "i" and dtype.kind in "iu" and dtype != node.dtype:
        fits = (node >= np.iinfo(dtype).min) & (node <= min(np.iinfo(dtype).max, 2**63 - 1))
        fits = p.ensure(fits, OverflowError, f"a Python integer is out of bounds for {dtype}")
        node = p.where(fits, node, 0)
    return p.cast(node, dtype)


def _holds_symbols(items: Sequence[Any]) -> bool:
    return any(
        isinstance(x, Symbol | Dim | Labelled)
        or (isinstance(x, list | tuple) and _holds_symbols(x))
        or (isinstance(x, np.ndarray) and x.dtype == object and _holds_symbols(list(x.flat)))
        for x in items
    )


def _stacked(items: list[Symbol], shape: Shape) -> Symbol:
    if len({item.shape for item in items}) > 1:
        shapes = ", ".join(dict.fromkeys(str(item.shape) for item in items))
        raise ValueError(f"cannot make one array from items of shapes {shapes}")
    dtype = np.result_type(*{item.dtype for item in items})
    rows = [p.reshape(node_of(item, dtype), (1, *item.shape)) for item in items]
    return wrap(p.reshape(p.assemble.concatenate(rows, 0), shape))


def _constant(array: np.ndarray[Any, Any]) -> Node:
    """Return a constant, stored as one element if that is all there is to it."""
    if array.size > 1:
        bits = array.view(f"u{array.itemsize}")
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return p.broadcast(p.constant(array.flat[0]), array.shape)
    if array.nbytes >= SHARED_BYTES and (trace := active_trace.get()):
        trace.copies.append(copy := shared_bytes(array))
        return p.constant.node((), Spec(array.shape, array.dtype), copy.base)
    return p.constant(array)


def _as_symbol(length: Dim) -> Symbol:
    begin_operation()
    return lift(length)


Dim.as_symbol = _as_symbol
Dim.is_tracing = lambda: active_trace.get() is not None
