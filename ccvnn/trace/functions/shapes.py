"""Reshaping and reordering axes: the functions that give views."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.graph.dim import exact_quotient
from ccvnn.primitives.spans import is_concrete
from ccvnn.trace.functions.arguments import array, axes_of, shape_of
from ccvnn.trace.registry import METHODS, implements
from ccvnn.trace.symbol import Symbol, lift, wrap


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
        missing = exact_quotient(a.size, math.prod(n for n in lengths if n != -1))
        lengths[lengths.index(-1)] = -1 if missing is None else missing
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
    # Unlike reshape, this copies whatever is not contiguous.
    flat = reshape(a, -1, order)
    contiguous = (transpose(a) if order == "F" else lift(a)).is_contiguous()
    return flat if contiguous else flat.twin(flat.node) if contiguous is None else wrap(flat.node)


@implements(method="flatten")
def flatten(a: Symbol, order: str = "C") -> Symbol:
    return wrap(reshape(a, -1, order).node)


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
    if axis is None and not is_concrete(a.shape):
        raise TypeError(f"squeeze needs `axis` for the shape {a.shape}, since a free axis may be 1")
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


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    common = p.broadcast_shapes(*map(shape, args))
    return tuple(
        np.broadcast_to(x, common)
        if _is_plain(x) and is_concrete(common)
        else broadcast_to(x, common)
        for x in args
    )


def _is_plain(x: Any) -> bool:
    """Say whether NumPy must make the views of a value, so that they share its memory."""
    return type(x) is np.ndarray and x.dtype != object


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Symbol:
    a = lift(a)
    old, new = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    if len(old) != len(new):
        raise ValueError(f"cannot move axes {source} to {destination}")
    rest = (axis for axis in range(a.ndim) if axis not in old)
    return transpose(a, [old[new.index(i)] if i in new else next(rest) for i in range(a.ndim)])


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Symbol:
    order = list(range(ndim(a)))
    i, j = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Symbol:
    return swapaxes(x, -2, -1)


METHODS["mT"] = property(matrix_transpose)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, ndim(m))
    return array(m)[tuple(slice(None, None, -1 if i in axes else None) for i in range(ndim(m)))]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(axes, ndim(m))
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


def at_least(x: Any, rank: int) -> Any:
    """Return an array with axes of length 1 put in front, up to a rank."""
    return reshape(x, (1,) * (rank - ndim(x)) + shape(x))


def _each(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _each([np.atleast_1d(x) if _is_plain(x) else at_least(x, 1) for x in arys])


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _each([np.atleast_2d(x) if _is_plain(x) else at_least(x, 2) for x in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _each([atleast_2d(x)[..., None] if ndim(x) < 3 else x for x in arys])
