"""Reshaping, reordering and joining."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.trace.functions.arguments import axes_of, deliver, shape_of
from ccvnn.trace.registry import METHODS, implements
from ccvnn.trace.symbol import Symbol, is_weak, lift, node_of, result_type, wrap


@implements(np.shape)
def shape(a: Any) -> tuple[int, ...]:
    return lift(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return lift(a).ndim


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    a = lift(a)
    return math.prod(a.shape[i] for i in axes_of(axis, a.ndim))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Symbol:
    a, lengths = lift(a), list(shape_of(shape))
    if order not in ("C", "F"):
        raise ValueError(
            f"a traced array has no layout, so order must be 'C' or 'F', not {order!r}"
        )
    if lengths.count(-1) == 1:
        known = math.prod(n for n in lengths if n != -1)
        if known != 0 and a.size // known * known == a.size:
            lengths[lengths.index(-1)] = a.size // known
    if any(isinstance(n, int) and n < 0 for n in lengths):
        raise ValueError(f"cannot reshape an array of shape {a.shape} into shape {tuple(lengths)}")
    if order == "F":
        return transpose(reshape(transpose(a), lengths[::-1]))
    return a.view_as(p.reshape(a.node, lengths))


@implements(method="reshape")
def reshape_method(a: Symbol, *shape: Any, order: str = "C") -> Symbol:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: str = "C") -> Symbol:
    return reshape(a, -1, order)


@implements(method="flatten")
def flatten(a: Symbol, order: str = "C") -> Symbol:
    return wrap(ravel(a, order).node)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Symbol:
    a = lift(a)
    order = range(a.ndim)[::-1] if axes is None else axes_of(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"axes {axes} do not match an array of shape {a.shape}")
    return a.view_as(p.transpose(a.node, order))


@implements(method="transpose")
def transpose_method(a: Symbol, *axes: Any) -> Symbol:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


METHODS["T"] = property(transpose)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Symbol:
    a = lift(a)
    rank = a.ndim + len(shape_of(axis))
    new, old = axes_of(axis, rank), iter(a.shape)
    return reshape(a, [1 if i in new else next(old) for i in range(rank)])


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Symbol:
    a = lift(a)
    units = {i for i, n in enumerate(a.shape) if n == 1}
    axes = units if axis is None else set(axes_of(axis, a.ndim))
    if not axes <= units:
        raise ValueError(f"cannot squeeze axis {axis} out of shape {a.shape}")
    return reshape(a, [n for i, n in enumerate(a.shape) if i not in axes])


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Symbol:
    array, shape = lift(array), shape_of(shape)
    if any(isinstance(n, int) and n < 0 for n in shape):
        raise ValueError(f"negative dimensions are not allowed: {shape}")
    return array.view_as(p.broadcast(array.node, shape))


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any], axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Symbol:
    arrays = [x if is_weak(x) else lift(x) for x in arrays]
    common = result_type(*arrays)
    if dtype is not None and not np.can_cast(common, dtype, "same_kind"):
        raise TypeError(f"cannot concatenate arrays of {common} as {np.dtype(dtype)}")
    pieces = [node_of(x, common if dtype is None else dtype) for x in arrays]
    if axis is None:
        pieces, axis = [p.reshape(x, (x.size,)) for x in pieces], 0
    axis = normalize_axis_index(axis, pieces[0].ndim)
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in pieces}) > 1:
        shapes = ", ".join(dict.fromkeys(str(x.shape) for x in pieces))
        raise ValueError(f"cannot concatenate shapes {shapes} along axis {axis}")
    return deliver(p.assemble.concatenate(pieces, axis), out)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, *, dtype: Any = None) -> Symbol:
    if len(shapes := dict.fromkeys(map(shape, arrays))) > 1:
        raise ValueError(f"cannot stack arrays of shapes {', '.join(map(str, shapes))}")
    return concatenate([expand_dims(x, axis) for x in arrays], axis, out, dtype=dtype)
